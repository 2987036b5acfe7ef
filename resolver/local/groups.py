"""Which group a client belongs to."""

from collections.abc import Sequence
from typing import NamedTuple

from boundary.items import Client
from boundary.networks import Network, within
from resolver.local.policy import LocalPolicy


class Group(NamedTuple):
    name: str
    policy: LocalPolicy
    networks: tuple[Network, ...] = ()
    paths: tuple[str, ...] = ()


class Groups:
    """The DoH path decides, then the longest network. Every other client is in the default group."""

    def __init__(self, default: Group, groups: Sequence[Group]) -> None:
        self.default = default
        self.by_name = {group.name: group for group in groups}
        self._by_path = {path: group for group in groups for path in group.paths}
        networks = [(network, group) for group in groups for network in group.networks]
        self._by_network = sorted(networks, key=lambda item: -item[0].prefixlen)

    def of(self, client: Client) -> Group:
        if client.path in self._by_path:
            return self._by_path[client.path]
        return next((group for network, group in self._by_network if within(client.address, [network])), self.default)

    def policy(self, client: Client) -> LocalPolicy:
        return self.of(client).policy
