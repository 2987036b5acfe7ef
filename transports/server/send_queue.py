"""What the kernel knows of the bytes that it has taken for a TCP connection."""

import errno
import fcntl
import socket
import sys
import termios
from array import array

_LINUX = sys.platform == "linux"
_SO_NWRITE = 0x1024
"""From macOS's <sys/socket.h>."""
_FATAL = (errno.ECONNRESET, errno.EPIPE, errno.ETIMEDOUT)
"""SO_ERROR also reports ICMP errors, which a connection may outlive."""

FIN_BYTES = int(_LINUX)
"""Linux counts an unacknowledged FIN as one byte."""


def unacknowledged(sock: socket.socket) -> int:
    """Returns how many bytes the peer has not acknowledged, sent or not. Linux keeps the figure after a reset."""
    if _LINUX:
        count = array("i", (0,))
        fcntl.ioctl(sock.fileno(), termios.TIOCOUTQ, count)
        return count[0]
    return sock.getsockopt(socket.SOL_SOCKET, _SO_NWRITE)


def is_broken(sock: socket.socket) -> bool:
    """Returns whether the connection was reset."""
    return sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) in _FATAL
