"""Why a session did not open or an answer did not come, in short words by which a report can count."""

import errno
import os

from boundary.exchange import Cause, Failure

OUT_OF_PORTS = "client out of ports"
OUT_OF_DESCRIPTORS = "client out of descriptors"
UNTRUSTED = "certificate not trusted"
TIMED_OUT = "timed out"
CLOSED = "closed by the server"
REFUSED_BY_GOAWAY = "refused by GOAWAY"
_CAUSES = {
    "": CLOSED,
    "the server reset the stream": "stream reset by the server",
    **{os.strerror(code): os.strerror(code).lower() for code in errno.errorcode},
    **{os.strerror(code): OUT_OF_PORTS for code in (errno.EADDRNOTAVAIL, errno.EADDRINUSE, errno.EAGAIN)},
    **{os.strerror(code): OUT_OF_DESCRIPTORS for code in (errno.EMFILE, errno.ENFILE)},
}


class SessionError(Exception):
    """A session did not open. The message is the cause."""


def cause_of(failure: Failure) -> str:
    if failure.cause is Cause.UNTRUSTED:
        return f"{UNTRUSTED}: {failure.detail}"
    return _CAUSES.get(failure.detail, failure.detail)
