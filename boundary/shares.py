"""Sharing out a bounded amount of work among clients."""


class Shares:
    """Counts what each client holds of one limit."""

    def __init__(self, name: str) -> None:
        self.total = 0
        self._name = name
        self._held: dict[str, int] = {}

    def refusal(self, client: str, limit: int, share: float) -> str | None:
        """Returns the name of the limit that keeps this client from taking one more, or None."""
        if (held := self._held.get(client, 0)) >= limit * share:
            return "client_share"
        # Those who hold much are refused before it is full, so that many of them leave some for one who holds little.
        return self._name if self.total + held * (1 - share) >= limit else None

    def has_spare(self, client: str, limit: int, share: float) -> bool:
        """Returns whether one more would leave half of this client's share free, and half of the limit."""
        return 2 * (self._held.get(client, 0) + 1) <= limit * share and 2 * (self.total + 1) <= limit

    def take(self, client: str) -> None:
        self.total += 1
        self._held[client] = self._held.get(client, 0) + 1

    def give_back(self, client: str) -> None:
        """Releases one unit.

        A client with none left is removed, or the table would grow with every address ever seen.
        """
        self.total -= 1
        if (left := self._held.pop(client) - 1) > 0:
            self._held[client] = left
