"""Helpers for tests of the running service."""

import http.client
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import psutil
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from sheetbend.control.control_socket import call
from sheetbend.control.tls.selfmade import self_made
from tests.support.programs import PATIENCE, free_port, need, running, wait_until


def issue(ca_folder, folder):
    """Writes a new cert.pem and key.pem from the CA in `ca_folder`. Returns the certificate as DER."""
    for each in (ca_folder, folder):
        each.mkdir(parents=True, exist_ok=True)
    (ca_folder / "server-key.pem").unlink(missing_ok=True)
    credentials = self_made(ca_folder, (), datetime.now(UTC))
    (folder / "key.pem").write_bytes(credentials.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    (folder / "cert.pem").write_bytes(credentials.chain[0].public_bytes(Encoding.PEM))
    return credentials.chain[0].public_bytes(Encoding.DER)


def point(link, target):
    """Swaps a symbolic link in one step."""
    draft = link.with_suffix(".new")
    draft.symlink_to(target)
    draft.replace(link)


def fetch(port, path, method="GET", **headers):
    """The status and the text of a page of the admin listener."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def stats(server):
    """Without starting a process."""
    return command(server, "stats")


def command(server, *words):
    return call(server.config, *words)


@contextmanager
def redis_server(folder, port=None, options=()):
    """Yields the process, which has `port` and `url`."""
    port, log = port or free_port(), folder / "redis.log"
    log.write_text("")
    words = [need("redis-server", "redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", "", *options]
    with running(words, log, cwd=folder) as process:
        wait_until(lambda: "Ready to accept" in log.read_text(), "Redis to start")
        process.port, process.url = port, f"redis://127.0.0.1:{port}"
        yield process
