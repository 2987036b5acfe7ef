"""Divides the process's descriptors, so that neither sessions nor upstream requests can take what the other needs."""

import resource

from sheetbend.config.schema import Config

UPSTREAM_SOCKETS = 4096
"""The most descriptors for upstream requests, unless `limits.resolutions` asks for more."""
RESERVED = 72
"""The descriptors kept for files, the control socket, upstream connections and sockets that are just closing."""


def share_descriptors(config: Config) -> tuple[int, int]:
    """Returns how many descriptors upstream requests may use, and how many sessions may."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    limit = limit if limit != resource.RLIM_INFINITY else 2**20
    upstreams = min(limit // 3, max(UPSTREAM_SOCKETS, config.limits.resolutions // 8))
    listeners = 2 * len(config.listen)  # during a reload, each is there twice
    return upstreams, max(1, limit - upstreams - listeners - min(RESERVED, limit // 2))
