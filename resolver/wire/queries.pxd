import cython

cdef dict _known


cdef class QueryFlags:
    cdef public object fault
    cdef public bytes cookie
    cdef public long bits, size
    cdef public bint checking_disabled, dnssec_ok, edns, keepalive, nsid, padded


@cython.locals(end=Py_ssize_t, question=bytes, key=bytes)
cpdef tuple parse_query(bytes wire)

@cython.locals(at=Py_ssize_t, size=Py_ssize_t, length=Py_ssize_t)
cdef Py_ssize_t _question_end(bytes wire) except -1
