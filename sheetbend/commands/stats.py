"""`sheetbend stats`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from sheetbend.commands.command import Command, print_result
from sheetbend.control.control_socket import call

TIMES = {"certificate_expiry_timestamp_seconds": "certificate_expiry", "start_time_seconds": "start_time"}


def run_stats(command: Command) -> None:
    command.add_argument("--json", action="store_true", help="print one JSON object")
    args = command.parse()
    stats = call(args.config, "stats")
    print_result(args.json, stats, (f"{name:<30} {value}" for name, value in _rows(stats)))


def _rows(stats: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for name, value in stats.items():
        if name in TIMES:
            yield TIMES[name], f"{datetime.fromtimestamp(value, UTC):%Y-%m-%d %H:%M:%S} UTC"
        elif name == "query_duration_seconds":
            yield "mean_wait", f"{1000 * value['sum'] / (sum(value['buckets'].values()) or 1):.2f} ms"
        elif name == "problems":
            yield from (("problem", each) for each in value)
        elif name == "upstreams":
            yield from (("upstream", _upstream(each)) for each in value)
        elif name == "lists":
            yield from ((each["kind"], _list(each)) for each in value)
        elif isinstance(value, dict):
            label = f"  by {name.partition('_by_')[2]}" if "_by_" in name else name
            yield from [(label, ", ".join(f"{key} {count}" for key, count in value.items()))] if value else []
        else:
            yield name, " ".join(map(str, value)) if isinstance(value, list) else value


def _upstream(health: dict[str, Any]) -> str:
    rtt = f", {1000 * health['rtt_seconds']:.1f} ms" if "rtt_seconds" in health else ""
    state = health.get("state", "unknown")
    return f"{health['upstream']} for {health['zone']} {state}{rtt}, {health['failures']} of {health['queries']} failed"


def _list(status: dict[str, Any]) -> str:
    age = "" if status["age_seconds"] is None else f", {status['age_seconds'] / 3600:.1f} hours old"
    return f"{status['list']}: {status['rules']} rules, {status['hits']} hits{age}"
