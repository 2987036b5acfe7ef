"""`python -m sheetbend.config.reference` rewrites the tables of keys in docs/configuration.md from the schema."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from sheetbend.config.keys import is_list, keys_of, table_in
from sheetbend.config.schema import Config

PAGE = Path(__file__).parents[2] / "docs" / "configuration.md"
MARK = "<!-- python -m sheetbend.config.reference writes the rest of this page -->"
IN_WORDS = {
    "listen": "On `127.0.0.1` and `::1`, plain DNS on port 8053, DoT and DoQ on 8853, and DoH and DoH3 on 8443. "
    "With `[tls.acme]`, ports 853 and 443 on all addresses",
    "state_dir": "The [service's](guides/system.md), else `$XDG_STATE_HOME/sheetbend` or `~/.local/state/sheetbend`",
}
BOUNDS = {"gt": "above", "ge": "from", "lt": "below", "le": "up to"}


def reference() -> str:
    """Returns the page with its own introduction, and with the tables as the schema has them now."""
    page = PAGE.read_text("utf-8")
    tables = _section("Top level", "These keys stand before the first table.", Config, "")
    return "\n".join([page[: page.index(MARK)] + MARK, "", *tables, ""])


def _section(title: str, purpose: str, table: type[BaseModel], prefix: str) -> Iterator[str]:
    yield from (f"## {title}", "", purpose, "", "| Key | Default | Range | Meaning |", "| --- | --- | --- | --- |")
    for key, field in keys_of(table).items():
        if not table_in(field):
            default = IN_WORDS.get(prefix + key) or _default(field)
            yield f"| `{key}` | {default} | {_range(field)} | {field.description} |"
    for key, field in keys_of(table).items():
        if inner := table_in(field):
            header = f"`[[{prefix}{key}]]`" if is_list(field) else f"`[{prefix}{key}]`"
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
    PAGE.write_text(reference(), "utf-8")
