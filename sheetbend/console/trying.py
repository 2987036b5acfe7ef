"""Trying a name: why a client gets the answer that it gets, and a trace of the resolution."""

from typing import Any

from resolver.wire.records import describe, split_key
from sheetbend.base.errors import UserError
from sheetbend.control.plane import ControlPlane
from sheetbend.node.explanation import question_of
from sheetbend.node.trace import run_traced

MOST_TRACES = 32
"""The most traces at once. A resolution is never cancelled, so one that nobody waits for runs to its deadline."""


class Trying:
    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._traces = 0

    async def explain(self, name: str, rdtype: str, client: str, group: str, device: str) -> dict[str, Any]:
        """Returns the paragraphs of `explain`, the question as a row for `verdicts`, and whether it is looked up."""
        paragraphs = _paragraphs(await self._plane.explain(name, rdtype, client, group, device))
        host, rdtype = describe(*split_key(question_of(name, rdtype))[:2]).split()
        alias = next((text for each in paragraphs for term, text in each["details"] if term == "CNAME target"), None)
        row = {"name": host, "type": rdtype, "alias": alias, "client": client, "client_name": device, "group": group}
        (verdict,) = await self._plane.verdicts.of_rows([row | {"name": name}])
        return {"row": row, "paragraphs": paragraphs, "looked_up": verdict["verdict"] in ("open", "allowed")}

    async def trace(self, name: str, rdtype: str) -> dict[str, Any]:
        if self._traces >= MOST_TRACES:
            raise UserError(f"{MOST_TRACES} traces are running; try again in a few seconds")
        self._traces += 1
        try:
            return await run_traced(self._plane.components.config, question_of(name, rdtype))
        finally:
            self._traces -= 1


def _paragraphs(lines: list[str]) -> list[dict[str, Any]]:
    """Groups the lines of `explain` under their headings. It leaves out the steps, which the trace shows."""
    found: list[dict[str, Any]] = []
    for line in lines:
        term, _, text = line.strip().partition(": ")
        if not line.startswith(" "):
            found.append({"title": term, "text": text, "details": []})
        elif term != "step":
            found[-1]["details"].append((term, text))
    return found
