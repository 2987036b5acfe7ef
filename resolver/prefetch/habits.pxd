import cython
from libc.stdint cimport int64_t

from resolver.cache.entry cimport Entry
from resolver.cache.table cimport Cache
from resolver.prefetch.followers cimport Followers
from resolver.wire.queries cimport QueryFlags

cdef long _SERVFAIL


@cython.final
cdef class Habit:
    cdef public object client, flags
    cdef public int64_t last, missed, since, ttl, uses
    cdef public bint guessing, planned

    cdef use(self, int64_t now)

    cpdef double chance(self, int64_t now, int64_t ttl) except -1


@cython.final
cdef class Habits:
    cdef dict __dict__
    cdef readonly int64_t full_second
    cdef readonly object _habits
    cdef readonly Followers _followers
    cdef readonly list _due
    cdef public double _credit
    cdef Cache _cache
    cdef object _clock, _alarm, _guess, _wanted
    cdef list _unlearnt, _leaders
    cdef dict _waits
    cdef double _noted_at, _usual_gap, _usual_wait
    cdef bint _turn_due
    cdef int64_t _second, _noted

    @cython.locals(now=int64_t, flags=QueryFlags, key=bytes)
    cpdef note(self, list queries)

    @cython.locals(moment=double, now=int64_t, queries=list, flags=QueryFlags, key=bytes)
    cpdef _learn(self)

    @cython.locals(habit=Habit)
    cdef _use(self, bytes key, flags, client, Entry entry, int64_t now)

    @cython.locals(habit=Habit, twin=Habit, entry=Entry)
    cdef _refresh(self, bytes key, bint absent, int64_t now)

    cdef _plan(self, bytes key, Habit habit, when, bint absent=*)

    @cython.locals(habit=Habit, key=bytes, chance=double)
    cdef _consider_followers(self, bytes leader, client, int64_t now)

    @cython.locals(worth=double)
    cdef _consider(self, bytes key, Habit habit, client, double chance, Entry expired)

    cdef _plan_turn(self)

    cdef _note_wait(self, server, double wait)


cdef bint _is_an_answer(Entry entry) except -1
