"""Keeps a QUIC connection with its worker when the client's address or port changes.

Linux picks among the sockets of a port by the sender, unless it is given a program. Ours takes the first two bytes of
the connection ID, modulo the number of sockets, and a connection issues only IDs that give the same result.
"""

import ctypes
import os
import socket
import struct
import sys
from contextlib import suppress

from transports.server.options import SO_ATTACH_REUSEPORT_CBPF, SO_DETACH_REUSEPORT_BPF

# Classic BPF, from <linux/bpf_common.h>. A is the accumulator, and X the index register.
_LOAD_WORD, _LOAD_HALF, _LOAD_HALF_AT_X, _LOAD_BYTE_AT_X, _SET_X, _A_TO_X = 0x20, 0x28, 0x48, 0x50, 0x01, 0x07
_ADD, _MODULO, _JUMP, _IF_EQUAL, _IF_BITS, _RETURN_A = 0x04, 0x94, 0x05, 0x15, 0x45, 0x16


def steer(sock: socket.socket, workers: int, *, quic: bool) -> None:
    """Has the kernel choose among a port's UDP sockets by connection ID, or stop doing so.

    After a reload, the port may serve another protocol.
    """
    if sys.platform != "linux" or workers == 1:
        return
    if not quic:
        with suppress(OSError):  # it has no program
            sock.setsockopt(socket.SOL_SOCKET, SO_DETACH_REUSEPORT_BPF, 0)
        return
    program = [  # the operation, how many to skip if true and if false, and the operand
        (_SET_X, 0, 0, 0),
        (_LOAD_WORD, 0, 0, 0),
        (_IF_EQUAL, 0, 3, int.from_bytes(b"\r\n\r\n")),  # a PROXY protocol header, and the packet is behind it
        (_LOAD_HALF, 0, 0, 14),
        (_ADD, 0, 0, 16),
        (_A_TO_X, 0, 0, 0),
        (_LOAD_BYTE_AT_X, 0, 0, 0),
        (_IF_BITS, 0, 2, 0x80),  # a long header (RFC 8999 §5.1)
        (_LOAD_HALF_AT_X, 0, 0, 6),
        (_JUMP, 0, 0, 1),
        (_LOAD_HALF_AT_X, 0, 0, 1),
        (_MODULO, 0, 0, workers),
        (_RETURN_A, 0, 0, 0),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    sock.setsockopt(
        socket.SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, struct.pack("HP", len(program), ctypes.addressof(code))
    )


def sibling_id(known: bytes, size: int, workers: int) -> bytes:
    """Returns a random connection ID that leads to the same worker as the known one, and shows nothing more."""
    start = int.from_bytes(os.urandom(4)) % (65536 // workers) * workers + int.from_bytes(known[:2]) % workers
    return start.to_bytes(2) + os.urandom(size - 2)
