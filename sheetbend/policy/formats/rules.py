"""The rule that one line of a list stands for, whichever program the list was written for."""

from ipaddress import ip_address
from typing import NamedTuple

from dns.rdatatype import RdataType

from boundary.networks import Network
from resolver.stages.blocking.rules import Action, Rank, Reach, Scope, leads_nowhere
from resolver.stages.records import Record
from resolver.wire.names import Name, host_name
from resolver.wire.writer import ASKED

TREE = Reach.NAME | Reach.BELOW


class UnsupportedError(Exception):
    """The line is meant for a resolver, but we cannot do what it says."""


class Line(NamedTuple):
    subject: list[Name] | Network | str
    """What it matches: names, the addresses in an answer, or a regular expression."""
    form: str
    """The line's text, with a NUL in place of its subject, as in `Rule.form`."""
    reach: Reach = Reach.NAME
    action: Action | Record = Action.BLOCK
    rank: Rank = Rank.BLOCK
    scope: Scope | None = None
    is_badfilter: bool = False
    is_unrewrite: bool = False


def answering(address: str) -> Action | Record:
    """Returns a block for an address that leads nowhere, and a rewrite for any other. Raises ValueError."""
    parsed = ip_address("0.0.0.0" if address == "0" else address.partition("%")[0])  # some lists shorten 0.0.0.0
    if leads_nowhere(parsed.packed):
        return Action.BLOCK
    return Record(ASKED, RdataType.A if parsed.version == 4 else RdataType.AAAA, 0, parsed.packed)


def dotted_name(word: str) -> Name | None:
    """Reads a name of at least two labels. A lone word is more likely prose than a top-level domain."""
    name = host_name(word)
    return name if name and len(name) > name[0] + 2 else None
