"""How a client reaches this server: the name, address, port and trust that its settings need."""

from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from pathlib import Path

from sheetbend.config.schema import Config
from sheetbend.errors import UserError
from sheetbend.tls.credentials import names_of, read_credentials
from sheetbend.tls.selfmade import CA_FILE, LOOPBACK_NAMES
from sheetbend.wiring.local import server_name
from sheetbend.wiring.policies import group_path
from transports.endpoint import Endpoint


@dataclass
class Target:
    config: Config
    address: str | None = None
    group: str | None = None
    given_ca_file: Path | None = None
    notes: list[str] = field(default_factory=list)
    """What the user has to do or know, beside the settings themselves."""

    @property
    def ca_file(self) -> Path | None:
        """None if the client's own trust store will do."""
        return self.given_ca_file or (None if self.config.tls.cert else self.config.state_dir / CA_FILE)

    def reach(self, *schemes: str) -> Endpoint:
        """A listener of the first scheme that has one, with an address to connect to and the certificate's name."""
        listeners = [each for scheme in schemes for each in self.config.listen if each.scheme == scheme]
        if not listeners:
            wanted = " or ".join(f"{scheme}://" for scheme in schemes)
            raise UserError(f"this client needs a {wanted} listener; add one to `listen`")
        listener = min((each for each in listeners if each.scheme == listeners[0].scheme), key=self._unfitness)
        if not listener.port:
            raise UserError(f"{listener} gets another port at each start; give it a fixed one in `listen`")
        if self.group and not listener.path:
            raise UserError("this client has no DoH path to name a group by; put its address in the group's `networks`")
        host = self.address or listener.host
        if ip_address(host).is_unspecified:
            host = "::1" if ":" in host else "127.0.0.1"
            self.notes.append("These settings are for this machine. For another, give the server's --address.")
        elif ip_address(listener.host).is_loopback:
            self.notes.append("The server listens on loopback only, so no other machine can reach it.")
        path = group_path(listener, self.group) if self.group else listener.path
        return replace(listener, host=host, path=path, server_name=self._name(host) if listener.encrypted else "")

    def _unfitness(self, listener: Endpoint) -> tuple[bool, bool]:
        address = ip_address(listener.host)
        return listener.host != self.address, address.is_loopback

    def _name(self, host: str) -> str:
        tls = self.config.tls
        names = names_of(read_credentials(tls.cert, tls.key)) if tls.cert and tls.key else [*LOOPBACK_NAMES, *tls.names]
        chosen = server_name(self.config, names)
        name = chosen.to_text(omit_final_dot=True) if chosen else ""
        if name and (name != "localhost" or ip_address(host).is_loopback):
            return name
        if host not in names:
            advice = (
                "set local.server_name to a name that it covers" if tls.cert else f"add a name or {host} to tls.names"
            )
            self.notes.append(f"The certificate has no name for a client at {host} to use: {advice}.")
        return host


def url_of(endpoint: Endpoint, host: str) -> str:
    return f"https://{replace(endpoint, host=host).authority.removesuffix(':443')}{endpoint.path}"
