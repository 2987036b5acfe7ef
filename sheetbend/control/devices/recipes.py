"""One function for each client. It returns the settings, and adds to the target's notes."""

import json
import plistlib
import uuid
from collections.abc import Callable

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from sheetbend.base.ca_files import read_authorities
from sheetbend.control.devices.target import Target, url_of
from transports.endpoint import DEFAULT_PORTS, Endpoint, is_address


def systemd_resolved(target: Target) -> str:
    server = target.reach("tls", "udp")
    target.notes.append("Save as /etc/systemd/resolved.conf.d/sheetbend.conf, and restart systemd-resolved.")
    if server.encrypted and target.ca_file:
        target.notes.append(
            f"First copy {target.ca_file} to /usr/local/share/ca-certificates/sheetbend.crt, "
            "and run update-ca-certificates."
        )
    name = f"#{server.server_name}" if server.server_name not in ("", server.host) else ""
    return f"[Resolve]\nDNS={server.authority}{name}\nDNSOverTLS={'yes' if server.encrypted else 'no'}\nDomains=~.\n"


def firefox(target: Target) -> str:
    server = target.reach("https", by_name=True)
    url = url_of(server, server.server_name)
    target.notes.append("Add to user.js in the profile's folder (see about:profiles), and restart Firefox.")
    if target.ca_file:
        target.notes.append(f"First import {target.ca_file} as an authority, under Settings, Certificates.")
    preferences = {"mode": 3, "uri": url, "custom_uri": url} | (
        {"bootstrapAddr": server.host} if server.numeric else {}
    )
    return "".join(f'user_pref("network.trr.{key}", {json.dumps(value)});\n' for key, value in preferences.items())


def chrome(target: Target) -> str:
    server = target.reach("https", by_name=True)
    target.notes.append(
        "Save as /etc/opt/chrome/policies/managed/sheetbend.json (Chromium: /etc/chromium/policies/managed/), "
        "or enter the URL under Settings, Security, Use secure DNS."
    )
    if target.ca_file:
        target.notes.append(f"First import {target.ca_file} as an authority, at chrome://certificate-manager.")
    if server.server_name != "localhost" and not is_address(server.server_name):
        target.notes.append(f"The system's own resolver must be able to resolve {server.server_name}.")
    policy = {"DnsOverHttpsMode": "secure", "DnsOverHttpsTemplates": url_of(server, server.server_name) + "{?dns}"}
    return json.dumps(policy, indent=2) + "\n"


def android(target: Target) -> str:
    server = target.reach("tls", by_name=True)
    _need_standard_port(target, server, "Android")
    if target.ca_file or is_address(server.server_name):
        target.notes.append("Android needs a certificate for a host name from a public authority: see [tls.acme].")
    target.notes.append("The network's own resolver must be able to resolve that name to this server.")
    return f"Settings > Network & internet > Private DNS > Private DNS provider hostname:\n{server.server_name}\n"


def unbound(target: Target) -> str:
    server = target.reach("tls", "udp")
    target.notes.append("Save as /etc/unbound/unbound.conf.d/sheetbend.conf, and restart Unbound.")
    lines = ["server:", "    do-not-query-localhost: no"]
    if server.encrypted:
        lines.append(f'    tls-cert-bundle: "{target.ca_file}"' if target.ca_file else "    tls-system-cert: yes")
        if target.ca_file:
            target.notes.append("If Unbound may not read the CA file there, copy it to /etc/unbound and mend the path.")
    name = f"#{server.server_name}" if server.server_name not in ("", server.host) else ""
    if server.encrypted and not name:
        target.notes.append(
            "Unbound verifies only host names, so with this certificate it encrypts but verifies nothing."
        )
    lines += ["forward-zone:", '    name: "."', f"    forward-tls-upstream: {'yes' if server.encrypted else 'no'}"]
    return "\n".join([*lines, f"    forward-addr: {server.host}@{server.port}{name}", ""])


def apple(target: Target) -> str:
    server = target.reach("https", "tls", by_name=True)
    if server.path:
        settings = {"DNSProtocol": "HTTPS", "ServerURL": url_of(server, server.server_name)}
    else:
        settings = {"DNSProtocol": "TLS", "ServerName": server.server_name}
        _need_standard_port(target, server, "A profile for DoT")

    def payload(kind: str, part: str, **content: object) -> dict[str, object]:
        """The same server gives the same identifiers, so a new profile replaces the old."""
        identifier = uuid.uuid5(uuid.NAMESPACE_URL, f"{server} {part}")
        return content | {
            "PayloadType": kind,
            "PayloadVersion": 1,
            "PayloadDisplayName": f"sheetbend {part} ({server.server_name})",
            "PayloadIdentifier": f"sheetbend.{identifier}",
            "PayloadUUID": str(identifier).upper(),
        }

    addresses = {"ServerAddresses": [server.host]} if server.numeric else {}
    parts = [payload("com.apple.dnsSettings.managed", "DNS", DNSSettings=settings | addresses)]
    target.notes.append("Save as sheetbend.mobileconfig, open it on the device, and install it under Settings.")
    if target.ca_file and (target.given_ca_file or target.ca_file.exists()):
        authority = x509.load_pem_x509_certificate(read_authorities(target.ca_file).encode())
        parts.append(payload("com.apple.security.root", "CA", PayloadContent=authority.public_bytes(Encoding.DER)))
        target.notes.append("On iOS, then turn the CA on under General, About, Certificate Trust Settings.")
    elif target.ca_file:
        target.notes.append("The server makes its CA when it first starts. Run this again then, to include the CA.")
    return plistlib.dumps(payload("Configuration", "profile", PayloadContent=parts, PayloadScope="System")).decode()


def _need_standard_port(target: Target, server: Endpoint, client: str) -> None:
    if server.port != DEFAULT_PORTS["tls"]:
        target.notes.append(f"{client} uses port 853 only: listen there, or forward it to port {server.port}.")


RECIPES: dict[str, Callable[[Target], str]] = {
    "systemd-resolved": systemd_resolved,
    "firefox": firefox,
    "chrome": chrome,
    "android": android,
    "unbound": unbound,
    "apple": apple,
}
