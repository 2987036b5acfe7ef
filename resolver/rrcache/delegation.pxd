import cython
from libc.stdint cimport int64_t

from resolver.rrcache.steps cimport Step
from resolver.wire cimport names
from resolver.wire.reader cimport Message
from resolver.wire.records cimport RRset

cdef long OBJECT_BYTES


@cython.final
cdef class Delegation:
    cdef readonly tuple[bytes, ...] cuts
    cdef readonly dict[bytes, tuple] hosts
    cdef readonly tuple configured
    cdef public int64_t expires
    cdef readonly Step ds
    cdef public dict[bytes, tuple] child_hosts
    cdef public tuple child_ns
    cdef public bytes answered
    cdef public long new_aliases
    cdef public int64_t renew_at
    cdef public double learned, recheck_at, recheck_pause, look_again_at

    cpdef bint is_dead_end(self) except -1

    @cython.locals(size=Py_ssize_t)
    cpdef Py_ssize_t size(self) except -1


cpdef int64_t renewal_time(int64_t received, int64_t expires) except? -1

@cython.locals(glue=RRset, ttl=int64_t)
cpdef tuple read_hosts(RRset ns, Message reply, bytes bailiwick)
