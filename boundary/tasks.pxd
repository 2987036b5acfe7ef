import cython


@cython.final
cdef class Tasks:
    cdef public object failed
    cdef dict _running

    cpdef spawn(self, work, name, clean_up=*)
