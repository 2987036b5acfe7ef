"""Which keys QUIC can sign with. This file does not import aioquic, so a configuration is checked quickly."""

from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

from transports.server.credentials import Credentials


def check_key(credentials: Credentials) -> None:
    """Raises ValueError with a message for the user."""
    key = credentials.key
    if isinstance(key, ec.EllipticCurvePrivateKey):
        if isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1):
            return
        kind = f"a key on the curve {key.curve.name}"
    elif isinstance(key, rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey | ed448.Ed448PrivateKey):
        return
    else:
        kind = "this kind of key"
    raise ValueError(f"quic:// and h3:// cannot use {kind}; use P-256, P-384, RSA, Ed25519 or Ed448")
