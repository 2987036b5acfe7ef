"""Sockets, TLS, HTTP and QUIC, as a server and as a client. Frames DNS messages; reads their header at most."""
