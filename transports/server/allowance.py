"""The limit on frames that make us work and bring no query, such as PING and SETTINGS."""

from transports.server.frontend import Frontend


class Allowance:
    """A token bucket of `control_frames`, which grows back by a tenth each second."""

    __slots__ = ("_at", "_frontend", "left")

    def __init__(self, frontend: Frontend, now: float) -> None:
        self._frontend = frontend
        self._at = now
        self.left: float = frontend.limits.control_frames

    def spend(self, frames: int, now: float) -> bool:
        """Takes tokens for so many frames, and returns whether the client is still within its limit."""
        limit = self._frontend.limits.control_frames
        self.left = min(limit, self.left + (now - self._at) * limit / 10 - frames)
        self._at = now
        return self.left >= 0
