cdef object _NS
