"""`sheetbend doctor`."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from sheetbend.base.errors import UserError
from sheetbend.commands.command import Command, printable
from sheetbend.config.blame import blaming
from sheetbend.config.load import load_served
from sheetbend.config.state_dir import state_dir_of
from sheetbend.control.control_socket import DEFAULTS_ASSUMED, NoServerError, call, config_file_of
from sheetbend.control.sockets import Sockets
from sheetbend.control.startup import check
from sheetbend.doctor import machine
from sheetbend.doctor.finding import Finding, note
from sheetbend.doctor.servers import server_checks
from sheetbend.node.wiring.components import Components


def run_doctor(command: Command) -> int:
    command.epilog = "It asks the upstreams or the root servers, and downloads the lists. A fault gives exit status 1."
    args = command.parse()
    path, folder = args.config, state_dir_of(args.config)  # refuses to guess among several servers
    flags = None
    with suppress(UserError):  # one that cannot be reached becomes a finding
        path = config_file_of(args.config)
        flags = call(args.config, "flags")
    if not path and flags is None:
        print(f"note   {DEFAULTS_ASSUMED}")
    config = load_served(path, folder, **flags or {})
    with blaming(path, config):
        _, components = check(config.model_copy(update={"listen": Sockets(1).listeners_for(config)}))
    logging.disable()  # the findings say it all
    faults = asyncio.run(_report(components, args.config))
    print(f"{faults or 'no'} fault{'s' * (faults != 1)} found")
    return int(bool(faults))


async def _report(components: Components, path: Path | None) -> int:
    faults = 0
    async for finding in _examine(components, path):
        remedy = f"\n       remedy: {finding.remedy}" if finding.remedy else ""
        print(f"{finding.level:5}  {printable(finding.text)}{remedy}", flush=True)
        faults += finding.level == "FAULT"
    return faults


async def _examine(components: Components, path: Path | None) -> AsyncIterator[Finding]:
    config, stats = components.config, {}
    try:
        with suppress(NoServerError):
            stats = call(path, "stats")
    except UserError as error:
        yield note(str(error), "run doctor as that user, to have it look at the running server")
    for finding in (*machine.check_server(stats), *machine.check_ports(config, stats), *machine.check_clock(config)):
        yield finding
    lists = [machine.check_list(*each, config) for each in components.local.lists.tallies.items()]
    slow = [*server_checks(components.specs), *lists, machine.check_system_resolver(config, path, stats)]
    for task in list(map(asyncio.ensure_future, slow)):
        for finding in await task:
            yield finding
