"""Keeps the facts about this node at hand, so that a sample costs little and waits for no storage."""

import contextlib
import functools
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from crsd.drivers.base import DriverError
from crsd.drivers.libvirt.cached import Cached
from crsd.drivers.libvirt.host.capabilities import is_this_machine, read_host
from crsd.drivers.libvirt.host.facts import Host, Offers, Pools
from crsd.drivers.libvirt.host.pools import backing_chain, read_pools
from crsd.drivers.libvirt.host.storage import Mounts
from crsd.drivers.libvirt.link import ANSWER_S, LibvirtLink
from crsd.settings.schema import LibvirtSettings

REFRESH_S = 30.0
STORAGE_ANSWER_S = 3.0
DEAD_AFTER_S = 10.0
_UNHURRIED_S = 86_400.0
"""Giving up on a call and making it again would tie up one more of libvirtd's few workers each time."""

Chains = Mapping[str, tuple[str, ...] | None]


class HostWatch:
    """Safe to share between threads."""

    def __init__(self, options: LibvirtSettings) -> None:
        self._shared_paths = options.shared_paths
        self._link = LibvirtLink(options.uri)
        self._models: Mapping[str, frozenset[str]] = {}
        self._images: frozenset[str] = frozenset()
        self._probes: dict[Path, Cached[bool]] = {}
        self._host = Cached(lambda: self._link.ask(self._read_host, _UNHURRIED_S), REFRESH_S)
        self._pools = Cached(lambda: self._link.ask(self._read_pools, _UNHURRIED_S), REFRESH_S)
        self._storage = Cached(self._read_storage, REFRESH_S)
        self._chains = Cached(lambda: self._link.ask(self._read_chains, _UNHURRIED_S), REFRESH_S)

    def host(self, *, afresh: bool = False) -> Host:
        """This node. Raises DriverError if it cannot be read, and never has been or must be afresh."""
        host = self._host.get(ANSWER_S, afresh=afresh)
        if host is None:
            raise DriverError(f"{self._link} does not tell its capabilities")
        pools = self._pools.get(STORAGE_ANSWER_S, afresh=afresh)
        pools = pools or Pools(Offers(unseen={"storage": "libvirtd does not answer about its storage pools"}))
        storage = self._storage.get(2 * STORAGE_ANSWER_S, afresh=afresh)
        storage = storage or Offers(unseen={"storage": "its mounts do not answer"})
        files = Offers(unseen={"file": "only firmware and the files in storage pools are listed"})
        return replace(host, offers=host.offers | pools.offers | storage | files, pools=pools)

    def chains(self, images: frozenset[str], *, afresh: bool = False) -> Chains:
        """The files below each of these images, as far as they are known."""
        if not images:
            return {}
        # A migration asks about one guest while a sample asks about all.
        new = not images <= self._images
        self._images = images | self._images if afresh else images
        with contextlib.suppress(DriverError):
            return self._chains.get(STORAGE_ANSWER_S, afresh=afresh or new) or {}
        return {}

    def close(self) -> None:
        self._link.close()

    def _read_host(self, connection: Any) -> Host:
        host = read_host(connection, Path("/") if is_this_machine(connection) else None, self._models)
        self._models = host.models
        return host

    def _read_pools(self, connection: Any) -> Pools:
        return read_pools(connection, Mounts(self._shared_paths), this_machine=is_this_machine(connection))

    def _read_storage(self) -> Offers:
        mounts = Mounts(self._shared_paths)
        folders = mounts.shared_folders()
        for folder in filter(None, folders.values()):
            if folder not in self._probes:
                self._probes[folder] = Cached(functools.partial(answers, folder), 0.0)
            self._probes[folder].get()
        alive = {name for name, folder in folders.items() if folder is None or self._is_alive(folder)}
        return Offers(frozenset(f"storage:{name}" for name in alive | mounts.shared_devices()))

    def _is_alive(self, folder: Path) -> bool:
        probe = self._probes[folder]
        return bool(probe.get(STORAGE_ANSWER_S, afresh=True)) and probe.pending_s < DEAD_AFTER_S

    def _read_chains(self, connection: Any) -> Chains:
        mounts = Mounts(self._shared_paths)
        offered = (self._storage.get(STORAGE_ANSWER_S) or Offers()).labels

        def is_alive(image: str) -> bool:
            place = mounts.place(image)
            return place.reach == "local" or f"storage:{place.storage}" in offered

        return {image: backing_chain(connection, image, is_alive) for image in self._images}


def answers(folder: Path) -> bool:
    """Whether a folder's file system is there. Never returns while the server of a hard mount is down."""
    try:
        os.statvfs(folder)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
