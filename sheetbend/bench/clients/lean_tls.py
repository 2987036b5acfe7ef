"""A load generator for full TLS 1.3 handshakes (RFC 8446) with X25519, to a server on loopback.

An OpenSSL client parses a certificate and checks a signature in every handshake, which costs more than the server's
whole side of it, so one client process could not keep one server busy. This one does neither, and keeps its key share.
The server's work is the same. It authenticates nobody and has no forward secrecy: never use it across a network.
"""

import hashlib
import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from aioquic import tls
from aioquic.buffer import Buffer
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, ChaCha20Poly1305
from cryptography.hazmat.primitives.hmac import HMAC

from boundary.exchange import Cause, Failure

_CHANGE_CIPHER_SPEC, _ALERT, _HANDSHAKE, _DATA = 20, 21, 22, 23
_SERVER_HELLO, _TICKET, _EXTENSIONS, _CERTIFICATE, _REQUEST = 2, 4, 8, 11, 13
_SIGNATURE, _FINISHED, _KEY_UPDATE = 15, 20, 24
_AFTER_SESSION_ID = 71
"""In both hellos."""
_X25519_SHARE = bytes.fromhex("0033 0024 001d 0020")
_RECORD_BYTES = 16384
_LONGEST_MESSAGE = 2**17
_FAULTS = (tls.Alert, ValueError, LookupError, InvalidTag)


class _Suite:
    """A cipher suite, with the constants of its key schedule (§7.1). No output is longer than the hash."""

    def __init__(self, cipher: type[AESGCM | ChaCha20Poly1305], key_bytes: int, hash_: hashes.HashAlgorithm) -> None:
        self.cipher, self.key_bytes, self._hash, size = cipher, key_bytes, hash_, hash_.digest_size
        self.digest: Callable[..., Any] = getattr(hashlib, hash_.name)
        self.zeros = bytes(size)
        self.key, self.iv = _label(b"key", key_bytes) + b"\1", _label(b"iv", 12) + b"\1"
        self.finished, self.update = _label(b"finished", size) + b"\1", _label(b"traffic upd", size) + b"\1"
        self.derived = _label(b"derived", size, size) + self.digest().digest() + b"\1"
        self.handshake = [_label(side + b" hs traffic", size, size) for side in (b"s", b"c")]
        self.application = [_label(side + b" ap traffic", size, size) for side in (b"s", b"c")]
        self.first_salt = self.mac(self.mac(self.zeros, self.zeros), self.derived)

    def mac(self, key: bytes, data: bytes) -> bytes:
        mac = HMAC(key, self._hash)
        mac.update(data)
        return mac.finalize()


def _label(label: bytes, size: int, context_bytes: int = 0) -> bytes:
    """An HkdfLabel, up to its context."""
    return b"\0%c%ctls13 %b%c" % (size, 6 + len(label), label, context_bytes)


_SUITES = {
    0x1301: _Suite(AESGCM, 16, hashes.SHA256()),
    0x1302: _Suite(AESGCM, 32, hashes.SHA384()),
    0x1303: _Suite(ChaCha20Poly1305, 32, hashes.SHA256()),
}


class _Keys:
    """Record protection in one direction (§5.2)."""

    __slots__ = ("_cipher", "_iv", "_records", "_secret", "_suite")

    def __init__(self, suite: _Suite, secret: bytes) -> None:
        self._suite, self._secret = suite, secret
        self._cipher = suite.cipher(suite.mac(secret, suite.key)[: suite.key_bytes])
        self._iv = int.from_bytes(suite.mac(secret, suite.iv)[:12])
        self._records = -1

    def seal(self, kind: int, data: bytes) -> bytes:
        self._records += 1
        header = b"\x17\3\3" + (len(data) + 17).to_bytes(2)
        return header + self._cipher.encrypt((self._iv ^ self._records).to_bytes(12), data + kind.to_bytes(), header)

    def open(self, record: bytes) -> tuple[int, bytes]:
        self._records += 1
        inner = self._cipher.decrypt((self._iv ^ self._records).to_bytes(12), record[5:], record[:5]).rstrip(b"\0")
        return inner[-1], inner[:-1]

    def finished(self, transcript: bytes) -> bytes:
        suite = self._suite
        mac = suite.mac(suite.mac(self._secret, suite.finished), suite.digest(transcript).digest())
        return bytes((_FINISHED, 0, 0, len(mac))) + mac

    def updated(self) -> "_Keys":
        return _Keys(self._suite, self._suite.mac(self._secret, self._suite.update))


class LeanClient:
    """What the sessions to one server share."""

    def __init__(self, server_name: str | None, alpn: str) -> None:
        self.key = X25519PrivateKey.generate()
        signatures = [*tls.SIGNATURE_ALGORITHMS, tls.SignatureAlgorithm.ED25519, tls.SignatureAlgorithm.ED448]
        hello = tls.ClientHello(
            random=bytes(32),
            legacy_session_id=bytes(32),
            cipher_suites=list(_SUITES),
            legacy_compression_methods=[tls.CompressionMethod.NULL],
            alpn_protocols=[alpn],
            key_share=[(tls.Group.X25519, self.key.public_key().public_bytes_raw())],
            psk_key_exchange_modes=[tls.PskKeyExchangeMode.PSK_DHE_KE],  # so that the server makes its tickets
            server_name=server_name,
            signature_algorithms=[*signatures, *tls.RSA_PKCS1_SIGNATURE_ALGORITHMS],
            supported_groups=[tls.Group.X25519],
            supported_versions=[tls.TLS_VERSION_1_3],
        )
        buffer = Buffer(capacity=4096)
        tls.push_client_hello(buffer, hello)
        self._hello = buffer.data

    def hello(self) -> bytes:
        """With a new random value and session ID."""
        fresh = os.urandom(64)
        return self._hello[:6] + fresh[:32] + b"\x20" + fresh[32:] + self._hello[_AFTER_SESSION_ID:]


class LeanChannel:
    """One session's TLS. It does no I/O."""

    resumed = False
    _writing: _Keys

    def __init__(self, client: LeanClient) -> None:
        self.verified = False
        self.failure: Failure | None = None
        self.alpn: str | None = None
        self._client = client
        self._transcript = hello = client.hello()
        self._output = b"\x16\3\1%b%b" % (len(hello).to_bytes(2), hello)
        self._records = self._messages = self._no_certificate = b""
        self._reading: _Keys | None = None
        self._expected: tuple[int, ...] = (_SERVER_HELLO,)

    def decrypt(self, data: bytes) -> bytes:
        data, at, plain = self._records + data, 0, []
        try:
            while not self.failure and (end := at + 5 + int.from_bytes(data[at + 3 : at + 5])) <= len(data):
                plain.append(self._record(data[at:end]))
                at = end
        except _FAULTS as error:
            self.failure = Failure(Cause.INTERRUPTED, f"TLS: {str(error) or type(error).__name__}")
        self._records = b"" if self.failure else data[at:]
        return b"".join(plain)

    def encrypt(self, data: bytes) -> bytes:
        for at in range(0, len(data), _RECORD_BYTES):
            self._output += self._writing.seal(_DATA, data[at : at + _RECORD_BYTES])
        return self.output()

    def output(self) -> bytes:
        data, self._output = self._output, b""
        return data

    def goodbye(self) -> bytes:
        return self.output() + self._writing.seal(_ALERT, b"\1\0") if self.verified else b""

    def keep_ticket(self) -> None:
        """It resumes nothing."""

    def _record(self, record: bytes) -> bytes:
        """Returns the application's data in it."""
        if record[0] == _CHANGE_CIPHER_SPEC and not self.verified:  # §5
            return b""
        kind, body = self._reading.open(record) if self._reading else (record[0], record[5:])
        if kind == _DATA and self.verified:
            return body
        if kind == _ALERT:
            self.failure = Failure(Cause.INTERRUPTED, f"TLS: alert {body[1]}" if body[1] else "")
        elif kind != _HANDSHAKE or len(self._messages) > _LONGEST_MESSAGE:
            raise ValueError("unexpected record")
        else:
            self._messages += body
            while not self.failure and (size := 4 + int.from_bytes(self._messages[1:4])) <= len(self._messages):
                message, self._messages = self._messages[:size], self._messages[size:]
                self._message(message)
        return b""

    def _message(self, message: bytes) -> None:
        if (kind := message[0]) not in self._expected:
            raise ValueError("unexpected handshake message")
        if kind == _SERVER_HELLO:
            self._agree_on_keys(message)
            self._expected = (_EXTENSIONS,)
        elif kind == _EXTENSIONS:
            self.alpn = _alpn(message)
            self._expected = (_REQUEST, _CERTIFICATE)
        elif kind == _REQUEST:
            self._no_certificate = bytes((_CERTIFICATE, 0, 0, 4, 0, 0, 0, 0))
            self._expected = (_CERTIFICATE,)
        elif kind == _CERTIFICATE:
            self._expected = (_SIGNATURE,)
        elif kind == _SIGNATURE:
            self._expected = (_FINISHED,)
        elif kind == _FINISHED:
            self._finish(message)
            self._expected = (_TICKET, _KEY_UPDATE)
        elif kind == _KEY_UPDATE:
            self._update_keys(message)
        if not self.verified:
            self._transcript += message

    def _agree_on_keys(self, hello: bytes) -> None:
        """The transcript protects the fields that are not read."""
        _, found, share = hello[_AFTER_SESSION_ID:].partition(_X25519_SHARE)
        if not found:
            raise ValueError("the server no longer takes TLS 1.3 with X25519")
        self._suite = suite = _SUITES[int.from_bytes(hello[_AFTER_SESSION_ID : _AFTER_SESSION_ID + 2])]
        shared = self._client.key.exchange(X25519PublicKey.from_public_bytes(share[:32]))
        self._secret = suite.mac(suite.first_salt, shared)
        self._switch_keys(suite.handshake, self._transcript + hello)

    def _finish(self, message: bytes) -> None:
        assert self._reading
        if message != self._reading.finished(self._transcript):
            raise ValueError("wrong Finished message")
        suite, transcript = self._suite, self._transcript + message
        ours = self._no_certificate + self._writing.finished(transcript + self._no_certificate)
        self._output += b"\x14\3\3\0\1\1" + self._writing.seal(_HANDSHAKE, ours)  # after the ChangeCipherSpec of §D.4
        self._secret = suite.mac(suite.mac(self._secret, suite.derived), suite.zeros)
        self._switch_keys(suite.application, transcript)
        self.verified = True

    def _update_keys(self, message: bytes) -> None:
        assert self._reading
        self._reading = self._reading.updated()
        if message[4]:  # the server asks for ours too (§4.6.3)
            self._output += self._writing.seal(_HANDSHAKE, message[:4] + b"\0")
            self._writing = self._writing.updated()

    def _switch_keys(self, labels: list[bytes], transcript: bytes) -> None:
        suite = self._suite
        context = suite.digest(transcript).digest() + b"\1"
        self._reading = _Keys(suite, suite.mac(self._secret, labels[0] + context))
        self._writing = _Keys(suite, suite.mac(self._secret, labels[1] + context))


@lru_cache(maxsize=64)
def _alpn(message: bytes) -> str | None:
    return tls.pull_encrypted_extensions(Buffer(data=message)).alpn_protocol
