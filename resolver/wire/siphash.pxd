import cython
from libc.stdint cimport uint64_t


@cython.locals(
    mask=uint64_t, first=uint64_t, second=uint64_t, word=uint64_t, v0=uint64_t, v1=uint64_t, v2=uint64_t, v3=uint64_t,
    start=Py_ssize_t, is_last=bint, padded=bytes,
)
cpdef bytes siphash(bytes key, bytes message)
