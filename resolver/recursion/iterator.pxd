from resolver.recursion.zone_query cimport ZoneQuery


cdef bint _may_have_skipped_parent(step, bytes zone) except -1
