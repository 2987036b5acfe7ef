"""The start-up message."""

import shlex

from sheetbend.base.version import VERSION
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import CA_FILE
from sheetbend.console.admin_port import REACHED_AT, console_url

KDIG_OPTIONS = {"tls": "", "https": "+https={path}", "quic": "+quic", "udp": "", "tcp": "+tcp"}
"""The kdig options for each scheme, in our order of preference."""


def banner(config: Config, workers: int, token: str = "") -> str:
    by_scheme: dict[str, list[str]] = {}
    for listener in config.listen:
        by_scheme.setdefault(listener.scheme, []).append(listener.public)
    lines = [f"sheetbend {VERSION}, with {workers} worker{'s' * (workers > 1)}, is listening on"]
    lines += [f"  {'  '.join(urls)}" for urls in by_scheme.values()]
    if (link := console_url(config)) and token:
        lines.append(f"The console is at {link}#token={token}")
    elif link:
        lines += [f"The console is at {link}", "`sheetbend console` prints the link that signs you in"]
    if command := _kdig(config):
        lines += ["Try it:", f"  {command}"]
    return "\n".join(lines)


def _kdig(config: Config) -> str | None:
    public = [each for each in config.listen if each.public == str(each)]
    listener = next((each for scheme in KDIG_OPTIONS for each in public if each.scheme == scheme), None)
    if not listener:
        return None
    words = ["kdig", f"@{REACHED_AT.get(listener.host, listener.host)}", "-p", str(listener.port)]
    if listener.encrypted:  # who vouches for a given certificate is not known here
        words += (
            [f"+tls-ca={config.state_dir / CA_FILE}", "+tls-hostname=localhost"] if config.tls.self_made else ["+tls"]
        )
    option = KDIG_OPTIONS[listener.scheme].format(path=listener.path)  # +quic must follow the TLS options
    return shlex.join(filter(None, [*words, option, "example.com"]))
