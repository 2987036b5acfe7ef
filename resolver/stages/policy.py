"""The stages as they are configured for one group of clients, and which group a client is in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dns.rdatatype import RdataType

from boundary.items import Client
from boundary.networks import Network, parse_network, within
from resolver.stages.blocking.filters import Filter
from resolver.stages.dns64 import Dns64
from resolver.stages.own.zones import OwnNames
from resolver.stages.query import Answer, Question
from resolver.stages.rebinding import Rebinding
from resolver.wire.names import Name, from_text
from resolver.wire.records import IN, Key, make_key

_HOME_ARPA_DS = make_key(from_text("home.arpa."), RdataType.DS)

ITSELF = "the server itself"
"""The group of the server's own lookups, such as for a list's host. It has no lists. No user's group has spaces."""


@dataclass(frozen=True, slots=True, eq=False)
class Policy:
    """It never changes; a new list makes a new policy."""

    identity: dict[Key, Answer]
    own: OwnNames
    lists: Filter
    rebinding: Rebinding | None = None
    dns64: Dns64 | None = None
    server_name: Name = b""
    """The name that discovery announces."""
    group: str = ""
    networks: tuple[Network, ...] = ()
    paths: tuple[str, ...] = ()
    """The DoH paths through which a client that is in no group joins this one."""
    path_wins: bool = False
    """Those paths take a client out of any other group too."""

    def own_answer(self, question: Question) -> Answer | None:
        if question.key in self.identity or question.rdclass != IN:
            return self.identity.get(question.key)
        # RFC 8375 §4: a validating client needs the public proof that home.arpa is unsigned.
        if question.flags.dnssec_ok and question.key == _HOME_ARPA_DS:
            return None
        return self.own.answer(question.names, question.rdtype)


class Groups:
    """Finds a client's policy: by its identity, else its longest network, else its DoH path, else the default."""

    def __init__(self, default: Policy, groups: Sequence[Policy] = (), named: frozenset[str] = frozenset()) -> None:
        """`named` has the networks and names by which rules pick their clients."""
        self.default, self._unfiltered = default, replace(default, lists=Filter({}, 0, False))
        self.by_name = {policy.group: policy for policy in groups}
        self._by_path = {path: policy for policy in groups for path in policy.paths}
        networks = [(network, policy) for policy in groups for network in policy.networks]
        self._by_network = sorted(networks, key=lambda item: -item[0].prefixlen)
        self._named, self._named_networks = named, {text: parse_network(text) for text in named}
        self._variants: dict[tuple[Policy, frozenset[str]], Policy] = {}

    def of(self, client: Client, group: str = "") -> Policy:
        if client.group == ITSELF:
            return self._unfiltered
        policy = self.by_name.get(group) or self._of_group(client)
        if not self._named:
            return policy
        networks = [text for text, each in self._named_networks.items() if each and within(client.address, [each])]
        values = self._named.intersection([policy.group.lower(), client.name.lower(), *networks])
        if (policy, values) not in self._variants:
            self._variants[policy, values] = replace(policy, lists=policy.lists.for_client(values))
        return self._variants[policy, values]

    def _of_group(self, client: Client) -> Policy:
        chosen = self._by_path.get(client.path, self.default)
        if chosen.path_wins:
            return chosen
        by_network = (policy for network, policy in self._by_network if within(client.address, [network]))
        return self.by_name.get(client.group) or next(by_network, chosen)
