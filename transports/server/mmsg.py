"""Sends and receives datagrams one at a time, where mmsg.pyx is not compiled."""

from transports.server.udp_socket import OneByOne

Batches = OneByOne
