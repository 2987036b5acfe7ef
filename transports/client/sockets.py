"""Client sockets, and their errors as failures of an exchange."""

import errno
import os
import socket

from boundary.exchange import Cause, Failure

_OUR_LACK = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EAGAIN, errno.EADDRINUSE})


def family_of(address: str) -> int:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


def connect(sock: socket.SocketType, address: str, port: int) -> None:
    # Only getaddrinfo turns the interface of a link-local address into a scope.
    sock.connect(socket.getaddrinfo(address, port)[0][4] if "%" in address else (address, port))


def connected_socket(address: str, port: int) -> socket.SocketType:
    """Returns a non-blocking UDP socket. It is of the built-in type, which is cheaper to make than `socket.socket`."""
    sock = socket.SocketType(family_of(address), socket.SOCK_DGRAM)
    try:
        sock.setblocking(False)
        connect(sock, address, port)
    except OSError:
        sock.close()
        raise
    return sock


def from_error(error: OSError, cause: Cause = Cause.UNREACHABLE) -> Failure:
    # asyncio replaces the text of some errors with one that omits the reason.
    detail = os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)
    return Failure(Cause.EXHAUSTED if error.errno in _OUR_LACK else cause, detail)
