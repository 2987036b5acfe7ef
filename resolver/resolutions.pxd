import cython
from libc.stdint cimport int64_t

from resolver.cache.entry cimport Entry
from resolver.cache.packing cimport Packer, pack
from resolver.cache.table cimport Cache
from resolver.resolve.routing cimport Routes
from resolver.result cimport Result
from resolver.wire.records cimport RRset
from boundary.scheduler cimport Lane, Scheduler
from boundary.shares cimport Shares

cdef long _CNAME, _SERVFAIL, _SURELY_FITS


@cython.final
cdef class Found:
    cdef readonly object entry, kind, due


@cython.final
cdef class Resolution:
    cdef public bytes slot
    cdef public object network, origin, began, started, deadline, late, allowance, patience, shortcut, trace, view
    cdef public object task
    cdef public Entry fallback, head
    cdef public Lane lane
    cdef public Resolution overtakes
    cdef public list subscribers
    cdef public tuple unpacked
    cdef public Py_ssize_t followed
    cdef public bint has_slot, was_awaited, overdue, timed_out, disowned


@cython.final
cdef class Resolutions:
    cdef dict __dict__, _running, _joinable, _waits
    cdef public object resolver, shared, limits, observer, shortcut
    cdef public Routes routes
    cdef readonly Shares waiting
    cdef readonly Scheduler scheduler
    cdef Shares _begun
    cdef Cache _cache
    cdef Resolution _at_alias
    cdef object _clock, _counters, _alarm, _alarm_at
    cdef bint _out_of_time
    cdef readonly int64_t refused_at

    @cython.locals(resolution=Resolution, entry=Entry, fallback=Entry, head=Entry, cache=Cache)
    cpdef look_up(self, bytes slot, query, Entry seen)

    cdef _refusal(self, query, route, now)

    @cython.locals(share=double, seconds=double)
    cdef _limit(self, network, route, double now)

    cpdef limit_on_new(self, bytes key, network, double now)

    cpdef refuse_new(self, limit, network, double now)

    cdef _count_refusal(self, limit, network, double now)

    cdef _subscribe(self, Resolution resolution, query, now)

    @cython.locals(resolution=Resolution)
    cdef Resolution _begin(self, bytes slot, route, query, Entry fallback, now)

    cpdef _start(self, Resolution resolution, now)

    cdef _free_slot(self, Resolution resolution)

    cpdef _take_shortcuts_reply(self, Resolution resolution)

    cdef _spawn(self, Resolution resolution)

    cdef _end(self, Resolution resolution, Entry entry)

    cpdef follow(self, Resolution resolution, Result result)

    @cython.locals(rrset=RRset, size=Py_ssize_t)
    cdef bint _is_ignored(self, Resolution resolution, bytes key, Result result) except -1

    cdef Entry _head(self, Resolution resolution)

    cdef Entry _usable_fallback(self, Entry entry, now)

    cdef _finish(self, Resolution resolution, Entry entry)

    cpdef _stop_waiting(self, Resolution resolution)

    cdef _release(self, Resolution resolution, Found found)
