"""Takes the place of syscalls.py, which says what these do."""

from cpython.exc cimport PyErr_SetFromErrno
from libc.errno cimport EAGAIN, errno

cdef extern from "<sys/socket.h>":
    struct sockaddr:
        unsigned short sa_family
        char sa_data[14]

    int AF_UNSPEC
    int connect(int, sockaddr *, unsigned)
    Py_ssize_t recv(int, void *, size_t, int)

cdef char _datagram[65535]  # threads can share it, since nothing here releases the GIL
cdef sockaddr _no_address
_no_address.sa_family = AF_UNSPEC


def receive(int descriptor):
    cdef Py_ssize_t size = recv(descriptor, _datagram, sizeof(_datagram), 0)
    if size < 0:
        PyErr_SetFromErrno(OSError)
    return _datagram[:size]


def wipe(int descriptor):
    if connect(descriptor, &_no_address, sizeof(_no_address)) < 0:
        return False
    return recv(descriptor, _datagram, 1, 0) < 0 and errno == EAGAIN
