cpdef bint is_from_child(step) except -1
