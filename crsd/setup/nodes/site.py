"""All that setup acts on: the nodes, this node's authorities and package, and the running cluster."""

import contextlib
import fcntl
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from crsd.certs.authority import Authority
from crsd.certs.trust import Trust
from crsd.model.errors import UnavailableError
from crsd.settings.load import DEFAULT_PATH
from crsd.setup.nodes.machine import Machine
from crsd.setup.nodes.running import RunningCluster
from crsd.setup.wanted import places

AT_ONCE = 16

Key = TypeVar("Key")
Answer = TypeVar("Answer")


@dataclass
class Site:
    root: Path = Path("/")
    """Where this node's files are."""
    here: Machine = field(default_factory=Machine)
    reach: Callable[[str, Sequence[str]], Machine] = Machine.over_ssh
    """Takes an address, and options for SSH."""
    cluster: RunningCluster = field(default_factory=RunningCluster)
    machines: dict[str, Machine] = field(default_factory=dict)
    """The nodes that have answered, by name."""

    def _path(self, inside: str) -> Path:
        return self.root / inside.lstrip("/")

    def is_set_up(self, config: Path | None) -> bool:
        """Whether setup made the cluster that this configuration is for."""
        return self._path(places.ROSTER).exists() and (config is None or config.resolve() == DEFAULT_PATH.resolve())

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        """Two runs at once would each act on what the other is changing."""
        try:
            file = self._path(places.LOCK).open("w")
        except OSError:
            raise UnavailableError("setup must run as root; `crsd setup --output DIR` works for anyone") from None
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UnavailableError("another `crsd setup` or `crsd node` is running here") from None
            yield

    def authority(self, folder: str) -> Authority:
        return Authority(self._path(folder))

    def trust(self, folder: str) -> Trust:
        if (trust := self.authority(folder).trust()) is None:
            raise UnavailableError(f"{folder} holds no authority")
        return trust

    @functools.cached_property
    def package(self) -> bytes:
        """Made from what is installed here, so the .deb need not be kept."""
        return self.here.call("repack")


def this_site(config: Path | None = None) -> Site:
    """As seen from this machine."""
    return Site(cluster=RunningCluster(config))


def at_once(jobs: Mapping[Key, Callable[[], Answer]]) -> dict[Key, Answer | UnavailableError]:
    """Each job's answer, or its failure. Nodes that are down cost one timeout, not one each."""

    def attempt(job: Callable[[], Answer]) -> Answer | UnavailableError:
        try:
            return job()
        except UnavailableError as error:
            return error

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return dict(zip(jobs, pool.map(attempt, jobs.values()), strict=True))
