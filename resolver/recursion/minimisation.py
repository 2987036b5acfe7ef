"""How much of a name each zone's servers may see (RFC 9156)."""

from enum import Enum, auto
from functools import cache, lru_cache

from publicsuffixlist import PublicSuffixList

from resolver.wire import names
from resolver.wire.names import ROOT, Name

# RFC 9156 §2.3: a long name is revealed in at most so many steps, the first few of one label each.
MINIMISE_STEPS = 10
SINGLE_LABEL_STEPS = 4

_ARPA = b"\4arpa\0"


class Minimisation(Enum):
    STRICT = auto()
    """The root, a top-level domain or a registry such as co.uk. Its verdict on one further label is final."""
    RELAXED = auto()
    """A company's suffix such as github.io, or a reverse zone. Some of these fail questions about names that have only
    subdomains, so the whole name follows a failure or a denial."""
    OFF = auto()
    """A registrant's own zone. The names in it are the registrant's, so hiding them would only cost round trips."""


@cache
def suffix_lists() -> tuple[PublicSuffixList, PublicSuffixList]:
    """Returns the registries of the Public Suffix List, and the whole list. The first call takes about 50 ms."""
    return PublicSuffixList(only_icann=True), PublicSuffixList()


@lru_cache(maxsize=1024)
def minimisation_in(zone: Name) -> Minimisation:
    if names.parent(zone) == ROOT:
        return Minimisation.STRICT
    labels, (registries, suffixes) = names.labels(zone)[::-1], suffix_lists()
    if not suffixes.is_public(labels):
        return Minimisation.RELAXED if names.within(zone, _ARPA) else Minimisation.OFF
    return Minimisation.STRICT if registries.is_public(labels) else Minimisation.RELAXED


def is_company_suffix(zone: Name) -> bool:
    return minimisation_in(zone) is Minimisation.RELAXED and not names.within(zone, _ARPA)


def is_inner_suffix(name: Name) -> bool:
    """Whether the name is a registry's suffix below a top-level domain. That may well have nothing but subdomains."""
    return names.parent(name) != ROOT and minimisation_in(name) is Minimisation.STRICT


def ancestors_to_ask(zone: Name, name: Name) -> list[Name]:
    """Returns the names between the zone and the name that are asked about first, from the top down."""
    descent = names.descent(zone, name)
    stride = max(1, -(-(len(descent) - 1 - SINGLE_LABEL_STEPS) // (MINIMISE_STEPS - SINGLE_LABEL_STEPS)))
    return descent[1:-1][:SINGLE_LABEL_STEPS] + descent[SINGLE_LABEL_STEPS + stride : -1 : stride]
