"""A DNS-over-TLS, -HTTPS and -QUIC resolver that never loses a query."""
