cdef long SERVERS_TRIED
