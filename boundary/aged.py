"""A reply that has waited in a cache on its way."""


class Aged(bytes):
    """A reply whose TTLs are too high by `age` seconds, which it spent in an HTTP cache (RFC 8484 §5.1)."""

    age: int

    def __new__(cls, reply: bytes, age: int = 0) -> "Aged":
        self = super().__new__(cls, reply)
        self.age = age
        return self
