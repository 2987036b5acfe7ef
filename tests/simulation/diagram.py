"""python -m tests.simulation.diagram: draws the session's state table into docs/boundary.md."""

import re
from pathlib import Path

from boundary.states import TRANSITIONS, State

PAGE = Path(__file__).parents[2] / "docs" / "boundary.md"
_GENERATED = re.compile(r"(?<=<!-- states -->\n).*(?=<!-- end of states -->)", re.DOTALL)


def drawn(page):
    lines = ["```mermaid", "stateDiagram-v2", f"    [*] --> {next(iter(State)).name}"]
    for state, moves in TRANSITIONS.items():
        for target in dict.fromkeys(moves.values()):
            events = ", ".join(event.value for event in moves if moves[event] is target)
            lines.append(f"    {state.name} --> {target.name}: {events}")
    lines += ["```", "", "| State | Meaning |", "| --- | --- |"]
    lines += [f"| `{state.name}` | {state.value} |" for state in State]
    page, count = _GENERATED.subn("\n".join(lines) + "\n", page)
    assert count == 1
    return page


if __name__ == "__main__":
    PAGE.write_text(drawn(PAGE.read_text()))
