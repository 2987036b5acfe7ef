"""Many datagrams for each system call, through Linux's recvmmsg and sendmmsg, which Python does not offer."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy, memset

import socket

from transports.server.udp_socket import BATCH, LARGEST_DATAGRAM

cdef extern from "<sys/socket.h>":
    struct iovec:
        void *iov_base
        size_t iov_len

    struct msghdr:
        void *msg_name
        unsigned msg_namelen
        iovec *msg_iov
        size_t msg_iovlen
        void *msg_control
        size_t msg_controllen

    struct mmsghdr:
        msghdr msg_hdr
        unsigned msg_len

    size_t CMSG_LEN(size_t)
    int recvmmsg(int, mmsghdr *, unsigned, int, void *)
    int sendmmsg(int, mmsghdr *, unsigned, int)

cdef struct Slot:
    iovec vector
    char route[96]


@cython.final
cdef class Batches:
    """A route is the peer's socket address as the kernel wrote it, then the control message of a wildcard socket."""

    cdef object _socket  # asked for its descriptor at each use: once it is closed, that number is another's
    cdef int _family
    cdef Py_ssize_t _batch, _largest
    cdef Py_ssize_t _name_bytes, _control_bytes, _route_bytes, _host_at, _host_end, _interface_at
    cdef mmsghdr *_headers
    cdef Slot *_slots
    cdef char *_data

    def __cinit__(self, udp):
        self._socket, self._family = udp.socket, udp.socket.family
        self._batch, self._largest = BATCH, LARGEST_DATAGRAM
        six = self._family == socket.AF_INET6
        self._name_bytes = 32 if six else 16  # sockaddr_in6 has 28; the rest aligns what follows
        self._host_at, self._host_end = (8, 24) if six else (4, 8)
        self._control_bytes = socket.CMSG_SPACE(20 if six else 12) * udp.wildcard
        self._route_bytes = self._name_bytes + self._control_bytes
        self._interface_at = self._name_bytes + CMSG_LEN(16 if six else 0)
        self._headers = <mmsghdr *>PyMem_Calloc(self._batch, sizeof(mmsghdr))
        self._slots = <Slot *>PyMem_Calloc(self._batch, sizeof(Slot))
        self._data = <char *>PyMem_Calloc(self._batch, self._largest)
        if not (self._headers and self._slots and self._data):
            raise MemoryError
        for at in range(self._batch):
            self._prepare_to_receive(at)

    def __dealloc__(self):
        PyMem_Free(self._headers)
        PyMem_Free(self._slots)
        PyMem_Free(self._data)

    def receive(self, Py_ssize_t limit=BATCH):
        """The datagrams that wait, each as its route, its bytes and its sender's address, packed."""
        cdef Py_ssize_t at
        cdef char *route
        datagrams = []
        for at in range(recvmmsg(self._socket.fileno(), self._headers, min(limit, self._batch), 0, NULL)):
            route = self._slots[at].route
            if self._control_bytes and not self._is_link_local(route):  # cleared, so that routing picks the way back
                memset(route + self._interface_at, 0, sizeof(int))
            data = (self._data + at * self._largest)[: self._headers[at].msg_len]
            datagrams.append((route[: self._route_bytes], data, route[self._host_at : self._host_end]))
            self._prepare_to_receive(at)
        return datagrams

    def host(self, bytes route):
        return route[self._host_at : self._host_end]

    def address(self, bytes host):
        return socket.inet_ntop(self._family, host)

    def send(self, list answers):
        """Each begins with its route and its bytes. Returns the positions of those that the system did not take."""
        cdef Py_ssize_t start
        cdef list failed = []
        for start in range(0, len(answers), self._batch):
            self._send(answers[start : start + self._batch], start, failed)
        return failed

    cdef _send(self, list answers, Py_ssize_t start, list failed):
        cdef Py_ssize_t at, taken, count = len(answers)
        cdef tuple answer
        cdef bytes route, data
        try:
            for at in range(count):
                answer = answers[at]
                route, data = answer[0], answer[1]
                if len(route) != self._route_bytes:
                    raise ValueError("the route is another socket's")
                memcpy(self._slots[at].route, <char *>route, self._route_bytes)
                self._point(at, data, len(data))
            at = 0
            while at < count:
                taken = sendmmsg(self._socket.fileno(), self._headers + at, count - at, 0)
                if taken <= 0:
                    failed.append(start + at)
                at += max(taken, 1)  # past the one that failed
        finally:
            for at in range(count):
                self._prepare_to_receive(at)

    cdef bint _is_link_local(self, char *route) noexcept:
        """Whether the datagram was sent to an address in fe80::/10, which means nothing without its interface."""
        cdef unsigned char *asked = <unsigned char *>route + self._interface_at - 16
        return self._name_bytes == 32 and asked[0] == 0xFE and asked[1] & 0xC0 == 0x80

    cdef void _prepare_to_receive(self, Py_ssize_t at) noexcept:
        self._point(at, self._data + at * self._largest, self._largest)

    cdef void _point(self, Py_ssize_t at, char *data, Py_ssize_t size) noexcept:
        cdef Slot *slot = self._slots + at
        cdef msghdr *header = &self._headers[at].msg_hdr
        slot.vector.iov_base, slot.vector.iov_len = data, size
        header.msg_iov, header.msg_iovlen = &slot.vector, 1
        header.msg_name, header.msg_namelen = slot.route, self._name_bytes
        header.msg_control, header.msg_controllen = slot.route + self._name_bytes, self._control_bytes
