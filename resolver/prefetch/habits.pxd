import cython
from libc.stdint cimport int64_t

from resolver.cache.entry cimport Entry
from resolver.prefetch.followers cimport Followers
from resolver.wire.queries cimport QueryFlags


@cython.final
cdef class Habit:
    cdef public object client, flags
    cdef public int64_t last, missed, since, ttl, uses
    cdef public bint guessing, planned

    cdef use(self, int64_t now)


@cython.final
cdef class Habits:
    cdef dict __dict__
    cdef readonly int64_t full_second
    cdef readonly object _habits
    cdef readonly Followers _followers
    cdef readonly list _due
    cdef public double _credit
    cdef object _clock, _alarm
    cdef list _unlearnt
    cdef int64_t _second, _noted

    @cython.locals(now=int64_t, flags=QueryFlags, key=bytes)
    cpdef note(self, list queries)

    @cython.locals(moment=double, now=int64_t, queries=list, flags=QueryFlags, key=bytes)
    cpdef _learn(self)

    @cython.locals(habit=Habit)
    cdef _use(self, bytes key, flags, client, Entry entry, int64_t now)

    @cython.locals(habit=Habit, entry=Entry)
    cdef _refresh(self, bytes key, bint absent, int64_t now)
