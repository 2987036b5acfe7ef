import cython


@cython.locals(start=bytes)
cpdef bytes write_query(bytes key, bits=*, bint edns=*, bint padded=*, bint dnssec_ok=*)

cpdef bint matches(bytes key, reply) except -1
