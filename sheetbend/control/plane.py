"""The control plane, which joins the parts that exist once, however many nodes serve, and starts and stops them."""

import logging
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import dns.name

from sheetbend.base.errors import UserError
from sheetbend.config.fields import parse_name
from sheetbend.config.inert import inert_settings
from sheetbend.control.control_server import ControlSocket
from sheetbend.control.devices.seen import SeenDevices
from sheetbend.control.downloads.refresher import ListDownloads
from sheetbend.control.health.conditions import DRAINING
from sheetbend.control.history.switch import History
from sheetbend.control.reloader import ConfigSource, Reloader
from sheetbend.control.runtime import Runtime
from sheetbend.control.settings.entries import EntryEditor
from sheetbend.control.settings.rules import RuleEditor
from sheetbend.control.settings.store import Reply, SettingsStore
from sheetbend.control.settings.verdicts import Verdicts
from sheetbend.control.settings.views import Views
from sheetbend.control.sockets import Sockets
from sheetbend.control.status import Status
from sheetbend.control.tls.keeper import CertificateKeeper
from sheetbend.node.cache import cache_file
from sheetbend.node.explanation import ExplainRequest
from sheetbend.node.host import Host
from sheetbend.node.node import Node
from sheetbend.node.running import RunningConfig
from sheetbend.observe.dnstap import Dnstap
from sheetbend.observe.records import DnstapFrames, Records

if TYPE_CHECKING:
    from sheetbend.control.backup.archive import Archive

log = logging.getLogger(__name__)


class ControlPlane(Runtime):
    """Holds the parts, and takes the commands. Its owner starts the nodes, and adds them to `nodes`.

    The public methods below `ready` are what the commands and the console call.
    """

    def __init__(self, source: ConfigSource, running: RunningConfig, sockets: Sockets, host: Host) -> None:
        super().__init__(running, host)
        self._certificates = CertificateKeeper(self)
        self.reloader = reloader = Reloader(self, source, sockets, self._certificates)
        reloader.followers.append(self._follow_config)
        self._downloads = ListDownloads(self, reloader.load_lists)
        self.dnstap, self.history, self._seen = Dnstap(host.limits), History(self), SeenDevices(self)
        self.status = Status(self, self._certificates, self._downloads, self.history, reloader.reloads)
        self.settings = settings = SettingsStore(self, reloader.change)
        self.verdicts = Verdicts(self, settings, self._seen.mac_of)
        self.rules = rules = RuleEditor(settings, self.verdicts)
        self.entries = entries = EntryEditor(settings, self._downloads.fetch_new)
        self.views = Views(self, settings, self._seen, self._downloads, self.status)
        self.refresh = self._downloads.refresh
        commands = {
            "reload": lambda: reloader.reload(),  # a command cannot give another source
            "write_history": self.history.write,
            "erase_history": self.history.erase,
            "add_rule": rules.add,
        }
        operating = self.status.stats, self.flush, self.lookup, self.explain, self.refresh, reloader.network.portal
        editing = rules.undo, rules.pause, rules.resume, entries.add, entries.edit, entries.remove, settings.revert
        showing = settings.changes, self.views.show, self.config_file, self.flags
        by_own_name = {each.__name__: each for each in (*operating, *editing, *showing)}
        self.control_socket = ControlSocket(self.config.state_dir, commands | by_own_name)

    @property
    def sockets(self) -> Sockets:
        return self.reloader.sockets

    @property
    def ready(self) -> bool:
        return bool(self.nodes.responsive) and not self.stopping

    # The control commands.

    async def flush(self, name: str) -> int:
        """Removes the answers at and below the name, and returns their number."""

        async def remove(top: dns.name.Name, now: int) -> int:
            async with self.lock:
                self.running.flushes.note(top, now)
                removed = await self.nodes.call_all(Node.flush, top, now)
                if len(removed) < self.running.workers:  # a node that lives removes its own file
                    await cache_file.remove_files(self.config.state_dir)
                return sum(removed)

        return await self.uninterrupted(remove(_name(name), int(time.time())))

    async def lookup(self, name: str) -> dict[str, list[str]]:
        """Describes what the nodes have cached for the name, by question."""
        found = await self.nodes.call_all(Node.lookup, _name(name))
        return {question: lines for each in found for question, lines in each.items()}

    async def explain(self, *request: str) -> list[str]:
        """Has a node answer the question, and returns the lines that say why it answered so."""
        return await self.nodes.call_one(Node.explain, ExplainRequest(*request))

    async def restore(self, archive: "Archive") -> Reply:
        """Puts a backup's settings, keys and lists in force. On UserError, nothing has changed."""
        from sheetbend.control.backup.restoring import restore_running

        return await self.uninterrupted(restore_running(archive, self.settings, self.reloader.load_files))

    async def config_file(self) -> str | None:
        """Returns the path of the configuration file, for commands that were not given it."""
        return str(self.reloader.source.path) if self.reloader.source.path else None

    async def flags(self) -> Mapping[str, Any]:
        """Returns the flags that override that file."""
        return self.reloader.source.flags

    def record(self, records: Records) -> None:
        """Takes what a worker has for dnstap or the history."""
        if isinstance(records, DnstapFrames):
            self.dnstap.put(records.frames, records.queries)
        else:
            self.history.put(records)

    # Starting and stopping.

    async def open(self) -> None:
        """Starts listening, so that clients wait for their node. The caller holds the lock. Raises UserError."""
        self.sockets.listen()
        await self._follow_config()

    async def on_serving(self) -> None:
        """Starts the background tasks. Call it once every node serves."""
        self._started.set()
        self.settings.start()
        self.in_background("watching the certificate", self.reloader.watch)
        self.in_background("following the network", self.reloader.network.run)
        self.in_background("judging the health", self.status.keep_judging)
        self.in_background("noting which devices ask", self._seen.run)
        self._certificates.follow_config()
        for remark in inert_settings(self.config):
            log.warning("%s", remark)
        for tally in self.components.local.report():
            log.info("%s", tally)
        await cache_file.remove_files(self.config.state_dir, keep=self.running.workers)

    def stop_accepting(self) -> None:
        """Begins a shutdown. The admin port and the control socket go on answering."""
        self.host.stopping = True
        if self._started.is_set():
            self.health.report(DRAINING)
        self._started.set()
        self.sockets.close()  # or connections would gather in their queues, with nobody to accept them
        for task in self._background.values():
            task.cancel()

    async def _follow_config(self) -> None:
        self.dnstap.configure(self.config.log)
        if self.serving:
            self._certificates.follow_config()
        if not self.stopping:
            await self.history.follow_config()
            self._downloads.follow_config()


def _name(text: str) -> dns.name.Name:
    try:
        return parse_name(text)
    except ValueError as error:
        raise UserError(f"NAME: {error}") from None
