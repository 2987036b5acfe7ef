from transports.framing cimport is_query
