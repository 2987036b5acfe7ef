from transports.framing cimport frame, is_query, split
