import cython
from libc.stdint cimport int64_t

from resolver.cache.entry cimport Entry
from resolver.cache.table cimport Cache
from resolver.path cimport Query
from resolver.stages.clients cimport ClientState
from resolver.wire.queries cimport QueryFlags


@cython.final
cdef class FastPath:
    cdef Cache _cache

    @cython.locals(entry=Entry)
    cpdef Entry entry(self, bytes key, QueryFlags flags, int64_t now)

    @cython.locals(wanted=Py_ssize_t, view=Py_ssize_t)
    cpdef recall(self, Entry entry, ClientState state, QueryFlags flags)

    @cython.locals(entry=Entry)
    cpdef remember(self, Query query, answer)


cdef Py_ssize_t _view(ClientState state, QueryFlags flags) except -1
