"""What the stages need to know about a client. It is worked out at the first query, and again after a reload."""

from boundary.items import Client
from resolver.stages.policy import Policy
from resolver.wire.answers import Shaper


class ClientState:
    __slots__ = ("client", "meter", "network", "policy", "rcodes", "shaper", "view")

    def __init__(
        self,
        client: Client,
        network: str,
        meter: str | None,
        policy: Policy,
        view: int,
        shaper: Shaper,
        rcodes: list[int],
    ) -> None:
        self.client = client
        self.network = network
        """Whose share of the limits it takes."""
        self.meter = meter
        """See `Admission.meter_of`."""
        self.policy = policy
        self.view = view
        """The same number for clients whose queries get the same verdicts. A reload gives new numbers."""
        self.shaper = shaper
        self.rcodes = rcodes
        """The counters of its transport."""
