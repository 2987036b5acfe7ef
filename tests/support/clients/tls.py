"""The client's side of TLS, over memory buffers, so that it can read after its own close_notify."""

import ssl
from contextlib import suppress
from functools import lru_cache


@lru_cache(maxsize=64)
def tls_context(ca_file, *alpn, version=None):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca_file:
        context.load_verify_locations(ca_file)
    else:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if alpn:
        context.set_alpn_protocols(alpn)
    if version:
        context.minimum_version = context.maximum_version = version
    return context


class Tls:
    def __init__(self, context, session=None, server_name="localhost"):
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.ssl = context.wrap_bio(self._incoming, self._outgoing, server_hostname=server_name, session=session)
        self.established = False
        self.ended = None
        self.error = None
        self._unsent = b""
        self._closing = False
        self.decrypt(b"")

    def decrypt(self, data):
        self._incoming.write(data)
        plain = []
        try:
            if not self.established:
                self.ssl.do_handshake()
                self.established = True
            while piece := self.ssl.read(65536):
                plain.append(piece)
            self.ended = "close_notify"
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            self.ended = "close_notify"
        except ssl.SSLError as error:
            self.ended, self.error = self.ended or "tls_error", error
        return b"".join(plain)

    def encrypt(self, data):
        """All that is due on the wire. `data` is dropped once our close_notify has gone."""
        if self._unsent is not None:
            self._unsent += data
            if self.established and not self.error:
                self._flush()
        return self._outgoing.read()

    def close_notify(self):
        self._closing = True

    def _flush(self):
        if self._unsent:
            self.ssl.write(self._unsent)
        self._unsent = None if self._closing else b""
        if self._closing:
            with suppress(ssl.SSLWantReadError):  # it would like to see the peer's at once
                self.ssl.unwrap()
