"""SipHash-2-4, which RFC 9018 prescribes for server cookies. The libraries for it have no wheels for musl or Arm."""

_WORD = 0xFFFFFFFFFFFFFFFF


def siphash(key: bytes, message: bytes) -> bytes:
    """Returns the 8 bytes of the message's hash under a key of 16."""
    mask, first, second = _WORD, int.from_bytes(key[:8], "little"), int.from_bytes(key[8:], "little")
    v0, v1 = first ^ 0x736F6D6570736575, second ^ 0x646F72616E646F6D
    v2, v3 = first ^ 0x6C7967656E657261, second ^ 0x7465646279746573
    padded = message + bytes(7 - len(message) % 8) + (len(message) % 256).to_bytes(1)
    for start in range(0, len(padded) + 8, 8):  # the turn past the end is the finalisation
        word, is_last = int.from_bytes(padded[start : start + 8], "little"), start == len(padded)
        v3 ^= word
        v2 ^= 0xFF if is_last else 0
        for _ in range(4 if is_last else 2):
            v0, v2 = (v0 + v1) & mask, (v2 + v3) & mask
            v1, v3 = ((v1 << 13 | v1 >> 51) & mask) ^ v0, ((v3 << 16 | v3 >> 48) & mask) ^ v2
            v0, v2 = ((v0 << 32 | v0 >> 32) + v3) & mask, (v2 + v1) & mask
            v1, v3 = ((v1 << 17 | v1 >> 47) & mask) ^ v2, ((v3 << 21 | v3 >> 43) & mask) ^ v0
            v2 = (v2 << 32 | v2 >> 32) & mask
        v0 ^= word
    return (v0 ^ v1 ^ v2 ^ v3).to_bytes(8, "little")
