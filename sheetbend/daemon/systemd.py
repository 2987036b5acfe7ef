"""The service manager's protocols: sd_notify(3) and sd_listen_fds(3)."""

import os
import socket
from contextlib import suppress

from sheetbend.base.errors import UserError

FIRST_DESCRIPTOR = 3


def notify(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.setblocking(False)
            sock.sendto(message.encode(), "\0" + address[1:] if address.startswith("@") else address)


def passed_sockets() -> list[tuple[socket.socket, str]]:
    """Returns the sockets that systemd has passed to us, each with its FileDescriptorName."""
    if os.environ.get("LISTEN_PID") != str(os.getpid()):
        return []
    names = os.environ.get("LISTEN_FDNAMES", "").split(":")
    try:
        sockets = [socket.socket(fileno=FIRST_DESCRIPTOR + at) for at in range(int(os.environ.get("LISTEN_FDS", 0)))]
    except (OSError, ValueError) as error:
        raise UserError(f"cannot take the sockets that LISTEN_FDS announces: {error}") from None
    if any(sock.family not in (socket.AF_INET, socket.AF_INET6) for sock in sockets):
        raise UserError("a socket passed by the service manager is neither IPv4 nor IPv6")
    return [(sock, names[at] if at < len(names) else "") for at, sock in enumerate(sockets)]
