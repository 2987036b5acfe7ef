"""The settings that point each kind of client at this server. Each function also adds notes for the user."""

import json
import plistlib
import uuid
from collections.abc import Callable
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from boundary.networks import SHARED, is_private, within
from sheetbend.base.ca_files import read_ca_file
from sheetbend.control.devices.target import SetupTarget, url_of
from transports.endpoint import DEFAULT_PORTS, Endpoint, is_address

PROBE = "AAABAAABAAAAAAAACWxvY2FsaG9zdAAAAQAB"
"""The query `localhost A`, as a DoH GET carries it."""


def systemd_resolved(target: SetupTarget) -> str:
    server = target.reach("tls", "udp")
    _warn_of_leaving(target, server)
    target.notes.append("Save as /etc/systemd/resolved.conf.d/sheetbend.conf, and restart systemd-resolved.")
    if server.encrypted and target.ca_file:
        target.notes.append(
            f"First copy {target.ca_file} to /usr/local/share/ca-certificates/sheetbend.crt, "
            "and run update-ca-certificates."
        )
    name = _name_suffix(server)
    return f"[Resolve]\nDNS={server.authority}{name}\nDNSOverTLS={'yes' if server.encrypted else 'no'}\nDomains=~.\n"


def firefox(target: SetupTarget) -> str:
    server = target.reach("https", by_name=True)
    url = url_of(server, server.server_name)
    target.notes.append("Add to user.js in the profile's folder (see about:profiles), and restart Firefox.")
    if target.ca_file:
        target.notes.append(f"First import {target.ca_file} as an authority, under Settings, Certificates.")
    # Firefox drops private addresses from DoH answers unless it is told otherwise, and own names have them.
    preferences = {"mode": 3, "uri": url, "custom_uri": url, "allow-rfc1918": True}
    preferences |= {"bootstrapAddr": server.host} if server.numeric else {}
    _warn_of_leaving(target, server)
    return "".join(f'user_pref("network.trr.{key}", {json.dumps(value)});\n' for key, value in preferences.items())


def chrome(target: SetupTarget) -> str:
    server = target.reach("https", by_name=True)
    target.notes.append(
        "Save as /etc/opt/chrome/policies/managed/sheetbend.json (Chromium: /etc/chromium/policies/managed/), "
        "or enter the URL under Settings, Security, Use secure DNS."
    )
    if target.ca_file:
        target.notes.append(f"First import {target.ca_file} as an authority, at chrome://certificate-manager.")
    if server.server_name != "localhost" and not is_address(server.server_name):
        target.notes.append(f"The system's own resolver must be able to resolve {server.server_name}.")
    _warn_of_leaving(target, server)
    policy = {"DnsOverHttpsMode": "secure", "DnsOverHttpsTemplates": url_of(server, server.server_name) + "{?dns}"}
    return json.dumps(policy, indent=2) + "\n"


def android(target: SetupTarget) -> str:
    server = target.reach("tls", by_name=True, elsewhere=True)
    _warn_of_leaving(target, server)
    target.need_network()
    _need_standard_port(target, server, "Android")
    if target.ca_file or is_address(server.server_name):
        target.need(
            "Android needs a certificate for a host name from a public authority, and rejects any other. "
            "Get a domain name for the server, and set it in [tls.acme]."
        )
    target.notes.append("The network's own resolver must be able to resolve that name to this server.")
    return f"Settings > Network & internet > Private DNS > Private DNS provider hostname:\n{server.server_name}\n"


def unbound(target: SetupTarget) -> str:
    server = target.reach("tls", "udp")
    target.notes.append("Save as /etc/unbound/unbound.conf.d/sheetbend.conf, and restart Unbound.")
    lines = ["server:", "    do-not-query-localhost: no"]
    # Unbound would answer for home.arpa and the private reverse zones itself, and find our own names there bogus.
    lines += ['    local-zone: "home.arpa." nodefault', '    domain-insecure: "home.arpa."']
    lines += ["    unblock-lan-zones: yes", "    insecure-lan-zones: yes"]
    if server.encrypted:
        lines.append(f'    tls-cert-bundle: "{target.ca_file}"' if target.ca_file else "    tls-system-cert: yes")
        if target.ca_file:
            target.notes.append("If Unbound may not read the CA file there, copy it to /etc/unbound and mend the path.")
    name = _name_suffix(server)
    if server.encrypted and not name and target.config.tls.self_made:
        name = "#localhost"  # Unbound verifies only host names, and our own certificate always has this one
    elif server.encrypted and not name:
        target.notes.append(
            "Unbound verifies only host names, so with this certificate it encrypts but verifies nothing."
        )
    lines += ["forward-zone:", '    name: "."', f"    forward-tls-upstream: {'yes' if server.encrypted else 'no'}"]
    return "\n".join([*lines, f"    forward-addr: {server.host}@{server.port}{name}", ""])


def apple(target: SetupTarget) -> str:
    server = target.reach("https", "tls", by_name=True, elsewhere=True)
    settings: dict[str, object]
    if server.path:
        settings = {"DNSProtocol": "HTTPS", "ServerURL": url_of(server, server.server_name)}
    else:
        settings = {"DNSProtocol": "TLS", "ServerName": server.server_name}
        _need_standard_port(target, server, "A profile for DoT")

    def payload(kind: str, part: str, **content: object) -> dict[str, object]:
        """Returns one payload. The same server gives the same identifiers, so a new profile replaces the old."""
        identifier = uuid.uuid5(uuid.NAMESPACE_URL, f"{server} {part}")
        return content | {
            "PayloadType": kind,
            "PayloadVersion": 1,
            "PayloadDisplayName": f"sheetbend {part} ({server.server_name})",
            "PayloadIdentifier": f"sheetbend.{identifier}",
            "PayloadUUID": str(identifier).upper(),
        }

    settings |= {"ServerAddresses": [server.host]} if server.numeric else {}
    parts = [payload("com.apple.dnsSettings.managed", "DNS", DNSSettings=settings)]
    if not target.is_reached_everywhere(server):
        settings["AllowFailover"] = True  # from version 26 on
        parts[0]["OnDemandRules"] = _only_at_home(target, server)
    target.notes.append("Save as sheetbend.mobileconfig, open it on the device, and install it under Settings.")
    if target.ca_file and (target.given_ca_file or target.ca_file.exists()):
        authority = x509.load_pem_x509_certificate(read_ca_file(target.ca_file).encode())
        parts.append(payload("com.apple.security.root", "CA", PayloadContent=authority.public_bytes(Encoding.DER)))
        target.notes.append("On iOS, then turn the CA on under General, About, Certificate Trust Settings.")
    elif target.ca_file:
        target.notes.append("The server makes its CA when it first starts. Run this again then, to include the CA.")
    return plistlib.dumps(payload("Configuration", "profile", PayloadContent=parts, PayloadScope="System")).decode()


def _only_at_home(target: SetupTarget, server: Endpoint) -> list[dict[str, object]]:
    """Returns the rules by which an Apple device tells whether to use the profile. The first that matches decides.

    A stranger's network may have the same addresses, so the best sign is an answer under our certificate.
    """
    sign: dict[str, object]
    if server.path and is_private(server.host) and target.certifies(server.host):
        sign = {"URLStringProbe": f"{url_of(server, server.host)}?dns={PROBE}"}
        target.notes.append(f"The profile applies only in networks where this server answers at {server.host}.")
    else:
        sign = {"DNSServerAddressMatch": [server.host]}
        target.notes.append(f"The profile applies only in networks that name {server.host} as their DNS server.")
    rules: list[dict[str, object]] = [{"Action": "Connect", **sign}, {"Action": "Disconnect"}]
    is_in_mesh_vpn = within(server.host, [SHARED])
    return rules if is_in_mesh_vpn else [{"Action": "Disconnect", "InterfaceTypeMatch": "Cellular"}, *rules]


def _name_suffix(server: Endpoint) -> str:
    """Returns the `#NAME` that systemd-resolved and Unbound take after an address, if there is a name to verify."""
    return f"#{server.server_name}" if server.server_name not in ("", server.host) else ""


def _warn_of_leaving(target: SetupTarget, server: Endpoint) -> None:
    """Notes that these settings work only at home, for a client that cannot have others in other networks."""
    if not (target.is_reached_everywhere(server) or ip_address(server.host).is_loopback):
        target.notes.append("Only for a device that stays in this network: elsewhere it would resolve no names.")


def _need_standard_port(target: SetupTarget, server: Endpoint, client: str) -> None:
    if server.port != DEFAULT_PORTS["tls"]:
        target.need(f"{client} uses port 853 only: listen there, or forward it to port {server.port}.")


RECIPES: dict[str, Callable[[SetupTarget], str]] = {
    "systemd-resolved": systemd_resolved,
    "firefox": firefox,
    "chrome": chrome,
    "android": android,
    "unbound": unbound,
    "apple": apple,
}
