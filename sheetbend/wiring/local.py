"""From the `[local]` table to the policy of each client."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from resolver.local.policy import LocalPolicy
from resolver.local.special import zone_cuts
from resolver.local.zones import OwnNames
from resolver.stages import Policies

if TYPE_CHECKING:
    from sheetbend.config.schema import Config


@dataclass(frozen=True)
class Local:
    policies: Policies
    nsid: bytes
    doh_groups: tuple[str, ...]
    answered: Counter[str]
    """The queries that each local stage has answered."""

    def report(self) -> list[str]:
        return []


def build_local(config: "Config", certificate_names: Sequence[str]) -> Local:
    routed = [route.zone.to_digestable() for route in (*config.forward, *config.stub)]
    answered: Counter[str] = Counter()
    policy = LocalPolicy(OwnNames(zone_cuts([], routed, config.local.special_use), config.local.ttl), answered)
    return Local(lambda client: policy, config.local.nsid.encode(), (), answered)


def refresh_lists(config: "Config") -> bool:
    return False


def next_refresh(config: "Config") -> float | None:
    return None
