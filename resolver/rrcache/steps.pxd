cdef _positive(reply, bytes name, rdtype, origin)

cdef tuple _proofs(reply, bytes zone)

cpdef list of_type(dict section, rdtype, bytes zone)
