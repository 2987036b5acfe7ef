"""What happens once, before anything is served: checking a configuration, and taking its ports and state directory."""

import os
from contextlib import ExitStack
from pathlib import Path

from sheetbend.base.errors import ConfigError
from sheetbend.config import store_file
from sheetbend.config.blame import blaming
from sheetbend.config.host_network import HostNetwork
from sheetbend.config.overlay import with_settings
from sheetbend.config.schema import Config, overlap
from sheetbend.config.state_dir import stand_in_for
from sheetbend.control import state_directory
from sheetbend.control.downloads.copies import check_downloads
from sheetbend.control.sockets import Sockets
from sheetbend.control.tls import certificates
from sheetbend.node.cache.caches import import_shared_cache
from sheetbend.node.running import RunningConfig
from sheetbend.node.wiring.components import Components, build_components
from sheetbend.node.wiring.environment import SYSTEM, Environment
from sheetbend.node.wiring.specs import read_specs
from transports.server.tls import ServerTls


def acquire(
    path: Path | None, config: Config, unbound: Sockets, held: ExitStack, environment: Environment = SYSTEM
) -> tuple[RunningConfig, Sockets]:
    """Reads the files, binds the ports, becomes `user` and locks the state directory: the order that privileges demand.

    `path` is the configuration's file, for messages. Closing `held` gives all back. Raises UserError.
    """
    config = config.model_copy(update={"listen": unbound.listeners_for(config)})
    config = with_settings(config, foreseen := store_file.read(config.state_dir, path))
    with blaming(path, config):
        given, components = check(config, environment)
        sockets = unbound.rebound(config)
    held.callback(sockets.close)

    def rebuilt(config: Config) -> Components:
        with blaming(path, config):
            specs = read_specs(config, certificates.names_for(config, given), components.specs.network)
            return build_components(specs, components)

    if sockets.listeners != config.listen:  # discovery announces the ports that the system chose
        components = rebuilt(config := config.model_copy(update={"listen": sockets.listeners}))
    folder = held.enter_context(state_directory.enter(config.state_dir, state_directory.find_user(config.user)))
    stored = store_file.take_over(folder, path)
    if folder != config.state_dir or stored != foreseen:
        config = with_settings(config, stored)
        components = rebuilt(config := config if folder == config.state_dir else in_memory(config))
    components.local.lists.store()
    tls = ServerTls(*certificates.complete(config, given))
    if sockets.workers > 1:
        tls.tickets.prepare_for_workers()
    return RunningConfig(components, tls, sockets.workers, stored), sockets


def in_memory(config: Config) -> Config:
    """Adapts a configuration to a state directory in memory: a small history, and no saved copy of the cache."""
    cache = config.cache.model_copy(update={"save_interval": 0})
    history = config.history.model_copy(update={"size": min(config.history.size, 16 * 2**20)})
    return config.model_copy(update={"state_dir": stand_in_for(config.state_dir), "cache": cache, "history": history})


def check(config: Config, environment: Environment = SYSTEM) -> tuple[certificates.Certificates, Components]:
    """Finds all that can be found wrong before anything is bound. Raises ConfigError.

    Returns the certificates that `[tls]` names, and the built configuration.
    """
    state_directory.find_user(config.user)
    check_files(config)
    given = certificates.read_given(config)
    specs = read_specs(config, certificates.names_for(config, given), HostNetwork.read(config))
    return given, build_components(specs, None, environment)


def check_files(config: Config) -> None:
    """Checks the files and settings that are in no spec, such as those of ACME. Blocks, and raises ConfigError."""
    if os.path.isfile(config.state_dir):  # noqa: PTH113 (Path.is_file raises where we may not look)
        raise ConfigError(f"{config.state_dir}: it is a file, not a directory")
    for listener in config.listen:
        if config.admin.listen and overlap(listener, config.admin.listen):
            raise ConfigError(f"admin.listen: {listener.public} needs the same TCP port")
    if config.tls.acme:
        from sheetbend.control.tls.acme.job import Job

        Job.of(config).check_files()
    file = config.log.dnstap_file
    if file and file.parent != config.state_dir and not os.path.isdir(file.parent):  # noqa: PTH112
        raise ConfigError(f"{file}: its directory does not exist")
    check_downloads(config.local)
    import_shared_cache(config.cache)
