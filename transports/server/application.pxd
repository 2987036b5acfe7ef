from boundary.session cimport Session


cdef class StreamApplication:
    cdef public object _link, _client, _ending
    cdef public Session _session
    cdef public Py_ssize_t held
    cdef public bint partial, full, stalled

    cpdef receive(self, bytes data)

    cpdef send(self, list answers)
