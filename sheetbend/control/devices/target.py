"""How a client reaches this server: the name, address, port and trust that its settings need."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path

import dns.name

from boundary.networks import is_private
from sheetbend.base.errors import UserError
from sheetbend.config.clients import ClientConfig
from sheetbend.config.host_network import FAR_AWAY, source_address
from sheetbend.config.schema import Config, is_private_name
from sheetbend.config.state_dir import CA_FILE
from sheetbend.config.tls import covers
from sheetbend.control.tls import certificates
from sheetbend.policy.groups import group_path
from sheetbend.policy.local import server_name
from transports.endpoint import Endpoint, is_address

LOOPBACK_ONLY = "The server listens on loopback only, so no other machine can reach it; add an address to `listen`."


@dataclass
class SetupTarget:
    """Works out how one client reaches this server, and collects notes for the user on the way."""

    config: Config
    address: str | None = None
    group: str | None = None
    given_ca_file: Path | None = None
    client: ClientConfig | None = None
    """The roaming client whose ID the settings carry."""
    notes: list[str] = field(default_factory=list)
    """What the user has to do or know, beside the settings themselves."""
    needs: list[str] = field(default_factory=list)
    """The notes that say what must change on the server before the settings can work."""

    def need(self, text: str) -> None:
        self.notes.append(text)
        self.needs.append(text)

    def need_network(self) -> None:
        """Makes a listener beyond loopback a need, for a client on another machine. Call it after `reach`."""
        if LOOPBACK_ONLY in self.notes:
            self.needs.append(LOOPBACK_ONLY)

    @property
    def ca_file(self) -> Path | None:
        """The CA that the client must trust, or None if its own trust store will do."""
        return self.given_ca_file or (self.config.state_dir / CA_FILE if self.config.tls.self_made else None)

    def reach(self, *schemes: str, by_name: bool = False, elsewhere: bool = False) -> Endpoint:
        """Returns a listener of the first scheme that has one, with the address and the TLS name to connect to.

        A client that can connect `by_name` gets no address if it is served everywhere under a public name. One that
        runs `elsewhere`, as a phone does, gets this machine's address in the network in place of loopback.
        """
        listener = self._listener([scheme for scheme in schemes if scheme != "udp" or not self.client])
        host, anywhere = self.address or listener.host, ip_address(self.address or listener.host).is_unspecified
        if anywhere and by_name and self._serves_away and self._has_public_name:
            return self._with_id(replace(listener, host=self._server_name, server_name=self._server_name))
        if anywhere and (elsewhere or self.client) and (own := self._own_address()):
            host = own
        elif anywhere:
            host = "::1" if ":" in host else "127.0.0.1"
            self.notes.append("These settings are for this machine. For another, give the server's --address.")
        elif ip_address(listener.host).is_loopback:
            self.notes.append(LOOPBACK_ONLY)
        path = group_path(listener, self.group) if self.group else listener.path
        name = self._name(host) if listener.encrypted else ""
        return self._with_id(replace(listener, host=host, path=path, server_name=name))

    def is_reached_everywhere(self, server: Endpoint) -> bool:
        """Whether a device with these settings is still answered when it leaves the server's network."""
        return self._serves_away and not (server.numeric and is_private(server.host))

    def certifies(self, address: str) -> bool:
        return address in self._certificate_names

    @property
    def _serves_away(self) -> bool:
        return bool(self.client) or any(not network.prefixlen for network in self.config.allow)

    @property
    def _has_public_name(self) -> bool:
        return "." in self._server_name and not is_private_name(dns.name.from_text(self._server_name))

    def _own_address(self) -> str | None:
        """Returns an address that is in the certificate, else that of the default route, if we listen there."""
        known = (*filter(is_address, self._certificate_names), *map(source_address, FAR_AWAY))
        wildcards = {ip_address(each.host).version for each in self.config.listen if each.host in ("0.0.0.0", "::")}
        addresses = (ip_address(each) for each in known if each)
        return next((str(each) for each in addresses if each.version in wildcards and not each.is_loopback), None)

    def _listener(self, schemes: list[str]) -> Endpoint:
        listeners = [each for scheme in schemes for each in self.config.listen if each.scheme == scheme]
        if not listeners:
            wanted = " or ".join(f"{scheme}://" for scheme in schemes)
            raise UserError(f"this client needs a {wanted} listener; add one to `listen`")
        listener = min((each for each in listeners if each.scheme == listeners[0].scheme), key=self._unfitness)
        if not listener.port:
            raise UserError(f"{listener} gets another port at each start; give it a fixed one in `listen`")
        if self.group and not listener.path:
            raise UserError("this client has no DoH path for a group; give it a --name, or use the group's `networks`")
        return listener

    def _with_id(self, server: Endpoint) -> Endpoint:
        if not self.client:
            return server
        if not self.client.id:
            raise UserError(f"the client {self.client.name} has no id, and these settings have no place for its cert")
        if server.path:
            return replace(server, path=f"{server.path}/{self.client.id}")
        if is_address(server.server_name):
            raise UserError("this client shows its ID in a host name, but the server has none; add one to tls.names")
        if server.server_name == "localhost":
            self.need("This will not work until the server has a host name to carry the ID; add one to tls.names.")
        elif f"*.{server.server_name}" not in self._certificate_names:
            self.need(f"This will not work until the certificate also has the name *.{server.server_name}.")
        self.notes.append("The ID is part of the TLS name, which the networks on the way can read.")
        return replace(server, server_name=f"{self.client.id}.{server.server_name}")

    def _unfitness(self, listener: Endpoint) -> tuple[bool, bool]:
        address = ip_address(listener.host)
        return listener.host != self.address, address.is_loopback

    @cached_property
    def _certificate_names(self) -> list[str]:
        clients = (*self.config.clients, self.client) if self.client else self.config.clients
        config = self.config.model_copy(update={"clients": clients})
        issued = config.tls.acme and certificates.issued_by_authority(config.state_dir, config.tls.acme)
        return certificates.names_for(config, certificates.read_given(config)) + (issued.names if issued else [])

    @property
    def _server_name(self) -> str:
        chosen = server_name(self.config, self._certificate_names)
        return chosen.to_text(omit_final_dot=True) if chosen else ""

    def _name(self, host: str) -> str:
        name = self._server_name
        if name and (name != "localhost" or ip_address(host).is_loopback):
            if not (self.config.tls.self_made or covers(self._certificate_names, dns.name.from_text(name))):
                self.need(f"This will not work until the certificate has the name {name}, which is local.server_name.")
            return name
        if not self.certifies(host):
            own = self.config.tls.self_made
            advice = f"add a name or {host} to tls.names" if own else "set local.server_name to a name that it covers"
            self.need(f"The certificate has no name for a client at {host} to use: {advice}.")
        return host


def url_of(endpoint: Endpoint, host: str) -> str:
    return f"https://{replace(endpoint, host=host).authority.removesuffix(':443')}{endpoint.path}"
