import cython

from resolver.resolve.routing cimport Route, Routes
from resolver.rrcache.effort cimport Effort
from resolver.rrcache.rrsets cimport RRsetCache
from resolver.rrcache.steps cimport Origin, Step, Subquery, read_steps
from resolver.rrcache.store cimport Store
from resolver.wire.reader cimport Message, parse
from resolver.wire.records cimport make_key

cdef long AA, RA, _YXDOMAIN


@cython.final
cdef class Sources:
    cdef readonly Routes routes
    cdef readonly RRsetCache rrsets
    cdef object _iterator
    cdef Store _store
    cdef dict _quiet_until


cdef _check_forwarded(Message reply, list[Step] steps)
