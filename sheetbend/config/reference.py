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

sheetbend needs no configuration to start. To change its defaults, write a TOML file and give it with `--config`.
`sheetbend init` writes one for a laptop, a home or a public server, from the examples in [conf/](../conf).

```toml
listen = ["127.0.0.1:8053", "tls://127.0.0.1:8853"]

[[forward]]
upstreams = ["tls://9.9.9.9#dns.quad9.net"]

[local]
records = ["nas.home.arpa A 192.168.1.5"]
```

`sheetbend check --config FILE` reads the file and every file that it names, without starting a server. Like the log, it
also names settings that have no effect beside the others. A [reload](operating.md#reload) applies a changed file to a
running server. Devices, groups, lists, names and upstreams can also be [changed without the file](settings.md).

## How values are written

- Times are in seconds, and sizes are in bytes. Relative paths start at the main file's folder.
- A URL is a [transport's scheme](transports.md) followed by `host[:port]`. The schemes are `udp://`, `tcp://`, `tls://`
  (DoT), `https://` (DoH), `http://` (DoH behind a proxy), `quic://` (DoQ) and `h3://` (DoH over HTTP/3). The port
  defaults to the scheme's standard one, and the DoH path to `/dns-query`.
- An upstream's URL may end in the name that its certificate must have: `tls://192.0.2.53#dns.example.net`.
- A zone stands for its own name and all names below it, so `*.lan` means the same as `lan`. A network, such as
  `192.168.1.0/24`, stands for its reverse zones.

## Where values come from

Each of these overrides the ones before it, also after a reload:

1. The main file.
2. The files of `include`, in the order of their names. Their tables are merged with the main file's, their lists are
   appended, and their other values replace.
3. Environment variables, in which two underscores separate a table from its key. The value is TOML or a bare string,
   and an empty variable counts as unset. Examples are `SHEETBEND_CACHE__MAX_TTL=60`, `SHEETBEND_ALLOW=10.0.0.0/8,::1`
   and, for the first `[[forward]]` table, `SHEETBEND_FORWARD__1__UPSTREAMS=192.0.2.53`.
4. The flags of `serve`. `--listen` replaces `listen`, and `--forward` replaces the upstreams and pins of the zone `.`.
   `--no-dnssec` turns `validate` off, and `--console` turns the [console](console.md) on.
"""

IN_WORDS = {
    "listen": "On `127.0.0.1` and `::1`, plain DNS on port 8053, DoT and DoQ on 8853, and DoH and DoH3 on 8443. "
    "With `[tls.acme]`, ports 853 and 443 on all addresses",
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
