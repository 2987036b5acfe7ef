cpdef list without_dnssec(list sections, asked)
