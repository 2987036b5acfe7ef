"""Unbound and dnsdist as upstreams."""

import asyncio
from contextlib import contextmanager

import dns.message
import dns.name
import dns.rdatatype
import pytest
import uvloop

from resolver.forwarding.forwarder import Forwarder
from tests.support.objects import Question
from tests.support.programs import PATIENCE, answers, free_port, need, nsd, running, wait_until
from tests.support.scripted import Identity
from transports.client.schemes import exchanges_with
from transports.client.trust import CertificateTrust, pin_of
from transports.endpoint import parse_server

ZONE = "$TTL 300\n@ SOA ns mail 1 1 1 1 1\n@ NS ns\n* A 192.0.2.1\n" + "".join(
    f'big TXT "{number:03}{"x" * 197}"\n' for number in range(15)
)
SCHEMES = ("udp", "tcp", "tls", "https", "http")


def unbound(folder, identity, ports, backend):
    interfaces = " ".join(f"interface: 127.0.0.1@{ports[scheme]}" for scheme in ("udp", "tls", "https"))
    (folder / "unbound.conf").write_text(f"""
        server: {interfaces} tls-port: {ports["tls"]} https-port: {ports["https"]}
        tls-service-key: "{identity.key_file}" tls-service-pem: "{identity.cert_file}"
        username: "" chroot: "" directory: "{folder}" pidfile: "" use-syslog: no module-config: "iterator"
        do-not-query-localhost: no incoming-num-tcp: 50
        forward-zone: name: "." forward-addr: 127.0.0.1@{backend}
    """)
    return [need("unbound", "unbound"), "-d", "-c", folder / "unbound.conf"]


def dnsdist(folder, identity, ports, backend):
    keys = f'"{identity.cert_file}", "{identity.key_file}"'
    (folder / "dnsdist.conf").write_text(f"""
        setSecurityPollSuffix("")
        setLocal("127.0.0.1:{ports["udp"]}")
        addTLSLocal("127.0.0.1:{ports["tls"]}", {keys})
        addDOHLocal("127.0.0.1:{ports["https"]}", {keys}, "/dns-query")
        addDOHLocal("127.0.0.1:{ports["http"]}", nil, nil, "/dns-query")
        newServer({{address = "127.0.0.1:{backend}"}}):setUp()
    """)
    return [need("dnsdist", "dnsdist"), "--supervised", "--disable-syslog", "-C", folder / "dnsdist.conf"]


@pytest.mark.parametrize(("program", "schemes"), [(unbound, SCHEMES[:4]), (dnsdist, SCHEMES)])
def test_bursts_large_answers_and_a_restart(program, schemes, tmp_path):
    identity = Identity(tmp_path)
    trust = CertificateTrust(identity.ca_file.read_text(), (pin_of(identity.certificate),))
    ports = {scheme: free_port() for scheme in SCHEMES}
    ports["tcp"] = ports["udp"]
    servers = [parse_server(f"{scheme}://127.0.0.1:{ports[scheme]}") for scheme in schemes]
    forwarders = [Forwarder({str(server): exchanges_with(server, trust)(server.host)}) for server in servers]

    async def ask(forwarder, name, rdtype):
        deadline = asyncio.get_running_loop().time() + PATIENCE
        reply = await forwarder.ask(Question(dns.name.from_text(name), rdtype).key, False, deadline)
        return dns.message.from_wire(reply.wire).answer[0]

    async def exercise(forwarder):
        names = [f"n{number}.example." for number in range(150)]
        found = await asyncio.gather(*(ask(forwarder, name, dns.rdatatype.A) for name in names))
        assert [rrset.name.to_text() for rrset in found] == names
        assert len(await ask(forwarder, "big.example.", dns.rdatatype.TXT)) == 15

    @contextmanager
    def started(backend):
        with running(program(tmp_path, identity, ports, backend), tmp_path / "log"):
            wait_until(lambda: answers(ports["tcp"], "example."), f"{program.__name__} to start")
            yield

    async def main(backend):
        for _ in range(2):  # the loop stands still meanwhile, so the old connections seem alive after the restart
            with started(backend):
                for forwarder in forwarders:
                    await exercise(forwarder)
        for forwarder in forwarders:
            forwarder.close()

    with nsd(tmp_path, {"example.": ZONE}) as backend:
        uvloop.run(main(backend))
