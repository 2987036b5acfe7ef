"""The signature algorithms and DS digests that we validate (RFC 8624). Zones that use only others are insecure."""

import hashlib
from collections.abc import Callable
from functools import partial

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, padding, rsa, utils
from dns.dnssectypes import Algorithm, DSDigest

Verify = Callable[[bytes, bytes], None]
"""Takes a signature and the data. Raises InvalidSignature or ValueError."""

RSA_BITS = range(512, 4097)
"""RFC 3110 §3 and RFC 5702 §2."""
RSA_EXPONENT_BITS = 64
"""A larger exponent serves only to make checks slow."""


def _rsa(digest: hashes.HashAlgorithm, key: bytes) -> Verify:
    start, length = (1, int.from_bytes(key[:1])) if key[:1] != b"\0" else (3, int.from_bytes(key[1:3]))
    exponent, modulus = int.from_bytes(key[start : start + length]), int.from_bytes(key[start + length :])
    if modulus.bit_length() not in RSA_BITS or exponent.bit_length() > RSA_EXPONENT_BITS:
        raise ValueError("the RSA key's size is out of range")
    public = rsa.RSAPublicNumbers(exponent, modulus).public_key()
    size = (public.key_size + 7) // 8
    return lambda signature, data: public.verify(signature.rjust(size, b"\0"), data, padding.PKCS1v15(), digest)


def _ecdsa(curve: ec.EllipticCurve, digest: hashes.HashAlgorithm, key: bytes) -> Verify:
    public = ec.EllipticCurvePublicKey.from_encoded_point(curve, b"\4" + key)
    half, scheme = len(key) // 2, ec.ECDSA(digest)

    def verify(signature: bytes, data: bytes) -> None:
        if len(signature) != len(key):
            raise ValueError("the signature has the wrong length")
        r, s = int.from_bytes(signature[:half]), int.from_bytes(signature[half:])
        public.verify(utils.encode_dss_signature(r, s), data, scheme)

    return verify


ALGORITHMS: dict[int, Callable[[bytes], Verify]] = {
    Algorithm.RSASHA1: partial(_rsa, hashes.SHA1()),
    Algorithm.RSASHA1NSEC3SHA1: partial(_rsa, hashes.SHA1()),
    Algorithm.RSASHA256: partial(_rsa, hashes.SHA256()),
    Algorithm.RSASHA512: partial(_rsa, hashes.SHA512()),
    Algorithm.ECDSAP256SHA256: partial(_ecdsa, ec.SECP256R1(), hashes.SHA256()),
    Algorithm.ECDSAP384SHA384: partial(_ecdsa, ec.SECP384R1(), hashes.SHA384()),
    Algorithm.ED25519: lambda key: ed25519.Ed25519PublicKey.from_public_bytes(key).verify,
    Algorithm.ED448: lambda key: ed448.Ed448PublicKey.from_public_bytes(key).verify,
}
"""Each reads a DNSKEY's public key, or raises ValueError."""

DIGESTS: dict[int, Callable[[bytes], bytes]] = {
    DSDigest.SHA1: lambda data: hashlib.sha1(data).digest(),
    DSDigest.SHA256: lambda data: hashlib.sha256(data).digest(),
    DSDigest.SHA384: lambda data: hashlib.sha384(data).digest(),
}
