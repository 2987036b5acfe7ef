"""Where validation starts, and where it is turned off."""

import base64
from collections.abc import Iterable, Mapping

from resolver.wire import names
from resolver.wire.names import Name

_RSASHA256_KSK = bytes((1, 1, 3, 8))

ROOT_KEYS = tuple(
    _RSASHA256_KSK + base64.b64decode(key)
    for key in (
        # KSK-2017, key tag 20326
        "AwEAAaz/tAm8yTn4Mfeh5eyI96WSVexTBAvkMgJzkKTOiW1vkIbzxeF3+/4RgWOq7HrxRixHlFlExOLAJr5emLvN"
        "7SWXgnLh4+B5xQlNVz8Og8kvArMtNROxVQuCaSnIDdD5LKyWbRd2n9WGe2R8PzgCmr3EgVLrjyBxWezF0jLHwVN8"
        "efS3rCj/EWgvIWgb9tarpVUDK/b58Da+sqqls3eNbuv7pr+eoZG+SrDK6nWeL3c6H5Apxz7LjVc1uTIdsIXxuOLY"
        "A4/ilBmSVIzuDWfdRUfhHdY6+cn8HFRm+2hM8AnXGXws9555KrUB5qihylGa8subX2Nn6UwNR1AkUTV74bU=",
        # KSK-2024, key tag 38696
        "AwEAAa96jeuknZlaeSrvyAJj6ZHv28hhOKkx3rLGXVaC6rXTsDc449/cidltpkyGwCJNnOAlFNKF2jBosZBU5eeH"
        "spaQWOmOElZsjICMQMC3aeHbGiShvZsx4wMYSjH8e7Vrhbu6irwCzVBApESjbUdpWWmEnhathWu1jo+siFUiRAAx"
        "m9qyJNg/wOZqqzL/dL/q8PkcRU5oUKEpUge71M3ej2/7CPqpdVwuMoTvoB+ZOT4YeGyxMvHmbrxlFzGOHOijtzN+"
        "u1TQNatX2XBuzZNQ1K+s2CXkPIZo7s6JgZyvaBevYtxPvYLw4z9mR7K2vaF18UYH9Z9GNUUeayffKC73PYc=",
    )
)
"""The data of the root's DNSKEY records."""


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
