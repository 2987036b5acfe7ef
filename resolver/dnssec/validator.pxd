import cython

from resolver.dnssec.anchors cimport Anchors
from resolver.dnssec.signatures cimport Verifier, signers
from resolver.dnssec.trust cimport Cut, Trust
from resolver.dnssec.usual cimport UsualReplies
from resolver.rrcache.effort cimport Effort
from resolver.rrcache.steps cimport Step
from resolver.wire cimport names
from resolver.wire.records cimport holder


@cython.final
cdef class Validator:
    cdef readonly Verifier verifier
    cdef readonly UsualReplies usual
    cdef Anchors _anchors
    cdef Trust _trust
    cdef object _sources, _denials

    cpdef Effort prepare(self, bytes name, rdtype, Effort effort, bint forwarded)


cdef bint _shows_a_host(Step step, bytes zone) except -1
