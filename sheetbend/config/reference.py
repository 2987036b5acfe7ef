"""Prints docs/configuration.md: `python -m sheetbend.config.reference > docs/configuration.md`."""

import json
from collections.abc import Iterator
from typing import get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from sheetbend.config.keys import keys_of, table_in
from sheetbend.config.schema import Config

INTRODUCTION = """\
# Configuration

The configuration is one TOML file, given with `--config`. An empty file is valid, and [conf/](../conf) has examples.
`sheetbend check --config FILE` reads it and every file that it names, and binds nothing.

- Times are seconds, and sizes are bytes. Relative paths start at the file's folder.
- A URL is `udp://`, `tcp://`, `tls://` (DoT), `https://` (DoH), `http://` (DoH behind a proxy), `quic://` (DoQ) or
  `h3://` (DoH over HTTP/3), then `host[:port]`. Ports default to 53, 853, 443 or 80, and the DoH path to `/dns-query`.
  An upstream's URL may name the certificate to expect: `tls://192.0.2.53#dns.example.net`.
- Included files follow the main one in name order. Their tables merge, their lists add, and other values replace.
  Their relative paths also start at the main file's folder.
- The environment overrides the files, as TOML or a bare string: `SHEETBEND_CACHE__MAX_TTL=60`,
  `SHEETBEND_ALLOW=10.0.0.0/8,::1`, `SHEETBEND_FORWARD__1__UPSTREAMS=192.0.2.53`. An empty variable is unset.
- A zone holds its own name and all below it. `*.lan` means `lan`, and a network means its reverse zones.
- `check` and the log name settings that have no effect beside the others.
- The flags of `serve` override all that, also after a reload. `--listen` replaces `listen`, `--forward` replaces the
  upstreams and pins of the zone `.`, `--no-dnssec` turns `validate` off, and `--console` the [console](console.md) on.
- A [reload](operating.md#reload) applies every key but `state_dir`, `workers` and `user`.
"""

IN_WORDS = {
    "listen": "on `127.0.0.1` and `::1`: UDP and TCP 8053, DoT and DoQ 8853, DoH and DoH3 8443; "
    "with `[tls.acme]`, 853 and 443 everywhere",
    "state_dir": "The [service's](guides/system.md), else `$XDG_STATE_HOME/sheetbend` or `~/.local/state/sheetbend`",
}
BOUNDS = {"gt": "above", "ge": "from", "lt": "below", "le": "up to"}


def reference() -> str:
    return "\n".join([INTRODUCTION, *_section("Top level", "These keys stand before the first table.", Config, "")])


def _section(title: str, purpose: str, table: type[BaseModel], prefix: str) -> Iterator[str]:
    yield from (f"## {title}", "", purpose, "", "| Key | Default | Range | Meaning |", "| --- | --- | --- | --- |")
    for key, field in keys_of(table).items():
        if not table_in(field):
            default = IN_WORDS.get(prefix + key) or _default(field)
            yield f"| `{key}` | {default} | {_range(field)} | {field.description} |"
    for key, field in keys_of(table).items():
        if inner := table_in(field):
            header = f"`[[{prefix}{key}]]`" if get_origin(field.annotation) is tuple else f"`[{prefix}{key}]`"
            yield ""
            yield from _section(header, str(field.description), inner, f"{prefix}{key}.")


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "not set" if field.default is None else f"`{json.dumps(field.default, default=str)}`"


def _range(field: FieldInfo) -> str:
    bounds = ((word, getattr(rule, name, None)) for name, word in BOUNDS.items() for rule in field.metadata)
    return ", ".join(f"{word} {bound}" for word, bound in bounds if bound is not None)


if __name__ == "__main__":
    print(reference())
