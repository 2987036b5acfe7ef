"""HPACK decoding (RFC 7541), by jh2's decoder in Rust."""

from typing import Any

from h2.errors import ErrorCodes
from h2.exceptions import DenialOfServiceError, ProtocolError
from hpack.huffman_constants import REQUEST_CODES_LENGTH
from jh2 import _hazmat

from transports.http_fields import Headers

_CODE_BITS = bytes(REQUEST_CODES_LENGTH[:256])
_LONGEST_PATH = 408
"""What the longest string that `other_path` takes can stand for: 255 bytes of 5-bit codes."""


class HeadersTooLarge(DenialOfServiceError):
    """A header block is larger than the limit."""


class BadBlock(ProtocolError):
    """A header block cannot be decoded, which ends the connection."""

    error_code = ErrorCodes.COMPRESSION_ERROR  # RFC 9113 §4.3


class Decoder:
    """The HPACK decoder of one connection, with the interface that h2 expects."""

    def __init__(self, limit: int) -> None:
        self.max_header_list_size = self.max_allowed_table_size = limit  # h2 assigns both; ours never change
        self._limit = limit
        self._decoder = _hazmat.Decoder(limit)
        self._around_path: tuple[bytes, bytes] | None = None
        """The last request's block, before and after the value of its `:path`, if it left the table as it was."""

    def decode(self, block: bytes, raw: bool = True) -> Headers:
        headers = self.decode_request(block)
        self._around_path = None
        return headers

    def decode_request(self, block: bytes) -> Headers:
        self._around_path = None
        path, coded = _walk(bytes(block))
        headers = [(name, value) for name, value, _ in self._fields(block)]
        for field, part, last_byte in coded:
            _check_padding(headers[field][part], last_byte)
        if path and sum(len(name) + len(value) + 32 for name, value in headers) + _LONGEST_PATH <= self._limit:
            self._around_path = block[: path[0]], block[path[1] :]
        return headers

    def other_path(self, block: bytes) -> bytes | None:
        """Returns the `:path` of a block that differs in nothing else from the last request's, and otherwise None."""
        if self._around_path is None:
            return None
        before, after = self._around_path
        string = block[len(before) : len(block) - len(after)]
        size = len(string)
        if size < 2 or not block.startswith(before) or not block.endswith(after):
            return None
        length = string[0] & 0x7F  # §5.2
        end = 1 + length if length < 0x7F else 2 + length + string[1]
        if end != size or (length == 0x7F and string[1] >= 0x80):
            return None
        path: bytes = self._fields(b"\x04" + string)[0][1]
        if string[0] & 0x80:
            _check_padding(path, string[-1])
        return path

    def _fields(self, block: bytes) -> Any:
        try:
            return self._decoder.decode(block, True)
        except _hazmat.OversizedHeaderListError:
            raise HeadersTooLarge from None
        except _hazmat.HPACKError as error:
            raise BadBlock(error) from None


def _check_padding(text: bytes, last_byte: int) -> None:
    """Checks that a Huffman code is padded with ones (§5.2), which jh2 does not."""
    bits, codes = 0, _CODE_BITS
    for letter in text:
        bits += codes[letter]
    if ~last_byte & ((1 << (-bits & 7)) - 1):
        raise BadBlock("bad padding")


def _walk(block: bytes) -> tuple[tuple[int, int] | None, list[tuple[int, int, int]]]:
    """Finds a literal `:path`, and the strings in Huffman code (§6).

    Of the first it gives where its value begins and ends, unless the block changes the table. Of each of the others it
    gives its field's position, 0 for a name or 1 for a value, and its last byte.

    Raises BadBlock if it ends where an integer is due. There jh2 panics, which writes to stderr and raises what
    `except Exception` does not catch.
    """
    at, size, fields, changes = 0, len(block), 0, False
    path, coded = None, []
    while at < size:
        first = block[at]
        if 0x80 <= first < 0xFF:  # the usual: a field from the table
            at += 1
            fields += 1
            continue
        prefix = 0x7F if first & 0x80 else 0x3F if first & 0x40 else 0x1F if first & 0x20 else 0x0F
        index, at = _integer(block, at, prefix)
        if prefix == 0x1F and fields:
            raise BadBlock("the table's size changes after a field")  # §4.2
        changes = changes or prefix in (0x3F, 0x1F)
        if prefix in (0x3F, 0x0F):  # a literal value, after a literal name if there is no index
            start = at
            for part in [1] if index else [0, 1]:
                length, text = _integer(block, at, 0x7F)
                if block[at] & 0x80 and text + length <= size:
                    coded.append((fields, part, block[text + length - 1]))
                at = text + length
            if index in (4, 5):  # Appendix A
                path = start, at
        fields += prefix != 0x1F
    return None if changes else path, coded


def _integer(block: bytes, at: int, prefix: int) -> tuple[int, int]:
    """Returns the integer at a position, and where it ends (§5.1)."""
    try:
        value = block[at] & prefix
        if value < prefix:
            return value, at + 1
        for count in range(1, 6):
            value += (block[at + count] & 0x7F) << 7 * (count - 1)
            if block[at + count] < 0x80:
                return value, at + count + 1
    except IndexError:
        pass
    raise BadBlock("an integer is cut off or too long")
