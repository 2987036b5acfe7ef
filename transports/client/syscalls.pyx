"""Takes the place of syscalls.py, which says what these do."""

from cpython.exc cimport PyErr_SetFromErrno
from libc.errno cimport EAGAIN, errno
from libc.string cimport memset

from transports.client import sockets

cdef extern from "<arpa/inet.h>":
    struct sockaddr_in:
        unsigned short sin_family, sin_port
        unsigned sin_addr

    int AF_INET, AF_UNSPEC
    int inet_pton(int, const char *, void *)
    unsigned short htons(unsigned short)
    int connect_to "connect"(int, void *, unsigned)
    Py_ssize_t recv(int, void *, size_t, int)

cdef char _datagram[65535]  # threads can share it, since nothing here releases the GIL


def connect(sock, address, unsigned short port):
    cdef sockaddr_in peer
    memset(&peer, 0, sizeof(peer))
    peer.sin_family, peer.sin_port = AF_INET, htons(port)
    text = address.encode()
    if inet_pton(AF_INET, text, &peer.sin_addr) != 1:
        sockets.connect(sock, address, port)
    elif connect_to(sock.fileno(), &peer, sizeof(peer)) < 0:
        PyErr_SetFromErrno(OSError)


def receive(int descriptor):
    cdef Py_ssize_t size = recv(descriptor, _datagram, sizeof(_datagram), 0)
    if size < 0:
        PyErr_SetFromErrno(OSError)
    return _datagram[:size]


def wipe(int descriptor):
    cdef sockaddr_in nobody
    memset(&nobody, 0, sizeof(nobody))
    nobody.sin_family = AF_UNSPEC
    if connect_to(descriptor, &nobody, sizeof(nobody)) < 0:
        return False
    return recv(descriptor, _datagram, 1, 0) < 0 and errno == EAGAIN
