"""The answers to the three kinds of challenge."""

import hashlib
import subprocess
import sys
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from sheetbend.base.errors import UserError
from sheetbend.control.tls.acme.authority import Proofs
from sheetbend.control.tls.credentials import to_pem
from transports.server.credentials import Challenges, Credentials

HOOK_SECONDS = 600
ACME_IDENTIFIER = x509.ObjectIdentifier("1.3.6.1.5.5.7.1.31")


def for_listeners(kind: str, proofs: Proofs) -> Challenges:
    if kind == "http-01":
        texts = (text for each in proofs.values() for text in each)
        return Challenges(pages={f"/.well-known/acme-challenge/{t.partition('.')[0]}": t.encode() for t in texts})
    return Challenges(certificates={name: _certificate(name, texts[0]) for name, texts in proofs.items()})


@contextmanager
def in_the_dns(hook: Path, proofs: Proofs) -> Iterator[dict[str, list[str]]]:
    """Has the hook set the TXT records of RFC 8555 §8.4, and yields their values by owner. Raises UserError."""
    records = {f"_acme-challenge.{name}.": list(map(_txt_value, texts)) for name, texts in proofs.items()}
    with ExitStack() as undo:
        for owner, values in records.items():
            for value in values:
                undo.callback(_clean_up, hook, owner, value)
                _run(hook, "present", owner, value)
        yield records


def _txt_value(proof: str) -> str:
    return urlsafe_b64encode(hashlib.sha256(proof.encode()).digest()).rstrip(b"=").decode()


def _clean_up(hook: Path, owner: str, value: str) -> None:
    with suppress(UserError):  # a record that stays does no harm
        _run(hook, "cleanup", owner, value)


def _run(hook: Path, *words: str) -> None:
    """Runs the hook. Its output may hold a secret, so that goes to the log and not into the health."""
    try:
        subprocess.run([hook, *words], stdin=subprocess.DEVNULL, stdout=sys.stderr, timeout=HOOK_SECONDS, check=True)
    except subprocess.CalledProcessError as error:
        raise UserError(f"dns_hook ended with status {error.returncode}; its output is in the log") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"dns_hook took more than {HOOK_SECONDS} s") from None
    except OSError as error:
        raise UserError(f"dns_hook cannot be run: {error.strerror}") from None


def _certificate(name: str, proof: str) -> bytes:
    """Returns the certificate, with its key, that answers a tls-alpn-01 challenge (RFC 8737 §3)."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string("CN=ACME challenge")
    octet_string = b"\x04\x20" + hashlib.sha256(proof.encode()).digest()
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
        .add_extension(x509.UnrecognizedExtension(ACME_IDENTIFIER, octet_string), critical=True)
        .sign(key, hashes.SHA256())
    )
    return to_pem(Credentials((certificate,), key))
