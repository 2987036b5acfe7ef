import cython
from libc.stdint cimport int64_t

from resolver.cache.entry cimport Entry
from resolver.cache.packing cimport pack
from resolver.cache.table cimport Cache
from resolver.dnssec.trust cimport Cut
from resolver.dnssec.usual cimport UsualReplies
from resolver.dnssec.validator cimport Validator
from resolver.forwarding.forwarder cimport Forwarder
from resolver.forwarding.query cimport ForwardedQuery
from resolver.path cimport Query
from resolver.resolutions cimport Resolutions
from resolver.resolve.chain cimport ChainResolver
from resolver.resolve.routing cimport Route
from resolver.stages.clients cimport ClientState
from resolver.stages.query cimport Question
from resolver.wire.copier cimport Copier
from resolver.wire.queries cimport QueryFlags
from resolver.wire.reader cimport parse
from resolver.wire.records cimport split_key


@cython.final
cdef class FastPath:
    cdef Cache _cache

    @cython.locals(entry=Entry)
    cpdef Entry entry(self, bytes key, QueryFlags flags, int64_t now)

    @cython.locals(wanted=Py_ssize_t, view=Py_ssize_t)
    cpdef recall(self, Entry entry, ClientState state, QueryFlags flags)

    @cython.locals(entry=Entry)
    cpdef remember(self, Query query, answer)

    @cython.locals(question=Question)
    cpdef refusal(self, Resolutions resolutions, bytes key, QueryFlags flags, ClientState state, double now)

    cpdef miss(self, resolver, Route route, bytes slot)


@cython.final
cdef class ForwardedMiss:
    cdef ChainResolver _resolver
    cdef Route _route
    cdef bint _checking_disabled
    cdef bytes _key
    cdef UsualReplies _usual
    cdef Cut _zone
    cdef Forwarder _forwarder
    cdef ForwardedQuery _query

    @cython.locals(copier=Copier)
    cdef Entry _copied(self, bytes wire, now, ttls)

    cdef Entry _validated(self, bytes wire, now, ttls)


cdef Py_ssize_t _view(ClientState state, QueryFlags flags) except -1
