import cython

from boundary.pauses cimport postponed
from resolver.resolve.sources cimport Sources
from resolver.rrcache.effort cimport Effort
from resolver.rrcache.steps cimport Subquery
from resolver.wire.records cimport make_key


@cython.final
cdef class AliasGuesses:
    cdef Sources _sources
    cdef Effort _effort
    cdef object _rdtype
    cdef dict _asked

    @cython.locals(sources=Sources)
    cdef _ask_ahead(self, bytes name)
