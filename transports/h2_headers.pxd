import cython


@cython.final
cdef class Decoder:
    cdef public object max_header_list_size, max_allowed_table_size
    cdef object _limit, _decoder
    cdef tuple _around_path

    @cython.locals(before=bytes, after=bytes, string=bytes, size=Py_ssize_t, length=Py_ssize_t, end=Py_ssize_t)
    cpdef bytes other_path(self, bytes block)

    cdef _fields(self, block)


@cython.locals(size=Py_ssize_t, fields=Py_ssize_t, changes=bint, first=long, prefix=long, coded=list)
cdef tuple _walk(bytes block)

# No C integers in its sum, which may not fit one.
cdef tuple _integer(block, at, prefix)


@cython.locals(bits=Py_ssize_t, codes=bytes)
cdef _check_padding(bytes text, long last_byte)
