"""Chromium over DoH, and stubby over DoT."""

import json
import os
import subprocess
import sys
from pathlib import Path

import dns.message
import dns.query
import dns.rcode
import pytest

from tests.support.local import data
from tests.support.programs import PATIENCE, answers, free_port, need, running, wait_until
from tests.support.server import Server
from tests.support.upstream import address_of

ROOT = Path(__file__).parents[2]


def test_chromium_loads_a_page_whose_name_only_our_doh_resolves(tmp_path):
    programs = [need("chromium", "chromium"), need("ip", "iproute2")]
    isolated = [need("unshare", "util-linux"), "--map-root-user", "--net", "--mount"]
    if subprocess.run([*isolated, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this user cannot make a network namespace")
    command = [*isolated, sys.executable, "-m", "tests.interop.browsing", tmp_path, *programs]
    environment = os.environ | {"HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    page = json.loads(result.stdout)
    assert "intranet.example.net: loaded" in page
    assert "ads.example.net: failed" in page
    assert "other.example.net: loaded" in page


def test_stubby_resolves_over_verified_dot(tmp_path, upstream):
    stubby, port = need("stubby", "stubby"), free_port()
    (tmp_path / "ads").write_text("||ads.example^")
    tables = '[local]\nblocklists = ["ads"]\nrecords = ["nas.lan A 10.0.0.5"]'
    with Server(tmp_path, upstream.url, ("tls",), tables=tables) as server:
        (tmp_path / "stubby.yml").write_text(
            "resolution_type: GETDNS_RESOLUTION_STUB\n"
            "dns_transport_list: [GETDNS_TRANSPORT_TLS]\n"
            "tls_authentication: GETDNS_AUTHENTICATION_REQUIRED\n"
            "tls_query_padding_blocksize: 128\n"
            "edns_client_subnet_private: 1\n"
            f'tls_ca_file: "{server.ca_file}"\n'
            f'appdata_dir: "{tmp_path}"\n'
            f"listen_addresses:\n  - 127.0.0.1@{port}\n"
            "upstream_recursive_servers:\n"
            f'  - {{address_data: 127.0.0.1, tls_port: {server.ports["tls"]}, tls_auth_name: "localhost"}}\n'
        )
        with running([stubby, "-C", tmp_path / "stubby.yml"], tmp_path / "stubby.log"):
            wait_until(lambda: answers(port, "localhost"), "stubby to start")
            public, own, listed = (
                dns.query.udp(dns.message.make_query(name, "A"), "127.0.0.1", PATIENCE, port)
                for name in ("site.example", "nas.lan", "x.ads.example")
            )
    assert (data(public), data(own)) == ([address_of("site.example")], ["10.0.0.5"])
    assert listed.rcode() == dns.rcode.NXDOMAIN
