"""Where validation starts, and where it is turned off."""

from collections.abc import Iterable, Mapping

from resolver.wire import names
from resolver.wire.names import Name


class Anchors:
    def __init__(self, ds: Mapping[Name, Iterable[bytes]], negative: Iterable[Name] = ()) -> None:
        """An anchor is given as the data of DS records."""
        self.ds = {zone: tuple(rdatas) for zone, rdatas in ds.items()}
        self._negative = set(negative)
        self._all = self._negative | set(self.ds)

    def covering(self, name: Name) -> Name | None:
        """The closest anchor above the name, unless a negative one is as close (RFC 7646 §2)."""
        closest = names.closest(name, self._all)
        return None if closest in self._negative else closest
