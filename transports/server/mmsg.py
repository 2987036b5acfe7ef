"""Stands in for mmsg.pyx, where that is not compiled."""

from transports.server.udp_socket import OneByOne

Batches = OneByOne
