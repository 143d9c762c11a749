"""A whole cluster through its API alone, with a read-only token: what `crsd snapshot --proxmox` reads."""

import os
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import TypeAdapter, ValidationError

from crsd.drivers.base import DriverError
from crsd.drivers.proxmox.access import TOKEN_VARIABLE, ApiToken, token_path
from crsd.drivers.proxmox.api import Api, ApiError, GentleApi, TlsError
from crsd.drivers.proxmox.ha.manager import Ha, HaConfig, HaStatus, other_balancer
from crsd.drivers.proxmox.inventory.nodes import (
    Inventory,
    PveNode,
    complete_inventory,
    pools_from,
    read_host,
    storages_from,
)
from crsd.drivers.proxmox.privileges import FOR_POOLS, TO_READ, grant_commands, missing_privileges, names_pools
from crsd.drivers.proxmox.remote_guests import GuestReader
from crsd.drivers.proxmox.stats.entries import pressure_from, size
from crsd.drivers.proxmox.stats.history import Points, guests_history, node_history, series
from crsd.drivers.proxmox.stats.resources import memory_gap, read_resources
from crsd.drivers.proxmox.values import Row, flag, rows, table
from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.errors import InputError
from crsd.model.series import Series
from crsd.settings.addresses import HttpUrl
from crsd.settings.schema import Settings

_PORT = 8006
_RECENT_ROWS = 3
"""Each is the mean of a minute, and the last may still be empty."""


class RemoteCluster:
    """Reads a cluster with GET requests only, at most `agent.proxmox.requests_per_second` of them."""

    def __init__(
        self, url: str, settings: Settings, *, token_file: str | Path | None = None, ca_file: str | Path | None = None
    ) -> None:
        own = settings.agent.proxmox
        self._settings = settings
        self._token = _find_token(settings, token_file)
        self._connection = Api(_base_url(url), lambda: self._token, ca_file or own.ca_file, own.root)
        self._connection.open()
        self._api = GentleApi(self._connection, own.requests_per_second)

    def snapshot(self) -> tuple[Cluster, list[str]]:
        """The cluster now, and a sentence for each thing that could not be read or would keep crsd from acting."""
        try:
            return self._snapshot(sees_pools=self._check_access())
        finally:
            self._connection.close()

    def history(self, cluster: Cluster) -> Iterator[Series]:
        """The last week of each guest, and then of each node without its guests."""
        nodes = [node for node in cluster.nodes if node.state != "offline"]
        try:
            hosts = {node.name: points for node in nodes if (points := node_history(self._api, node.name))}
            # Proxmox does not record where a guest ran, so what the hosts use for themselves is known only in sum.
            spare = _sum_of(list(hosts.values()))
            homes = {guest.sid: guest.node for guest in cluster.guests if guest.state != "template"}
            for recorded in guests_history(self._api, homes):
                for time, (cpu, mem) in spare.items():
                    if (index := bisect_right(recorded.times, time) - 1) >= 0:
                        spare[time] = cpu - recorded.cpu[index], mem - recorded.mem[index]
                yield recorded
            if spare:
                yield from _share_out(spare, [node for node in nodes if node.name in hosts], cluster.guests)
        finally:
            self._connection.close()

    def _check_access(self) -> bool:
        """Whether the token sees pools. It must see all else."""
        try:
            missing = missing_privileges(self._api, TO_READ | FOR_POOLS)
        except TlsError as error:
            raise DriverError(
                f"{error}. Give a copy of the cluster's /etc/pve/pve-root-ca.pem with --ca-file,"
                " and a name or address that the node's certificate holds"
            ) from None
        wanted = TO_READ | FOR_POOLS if names_pools(self._settings) else TO_READ
        if lacking := [privilege for privilege in missing if privilege in wanted]:
            commands = grant_commands(self._token.id, "PVEAuditor").replace("\n", " && ")
            hidden = "; ".join(wanted[privilege] for privilege in lacking)
            raise DriverError(f"the token lacks {', '.join(lacking)} on /, which hides {hidden}. Run: {commands}")
        return not missing

    def _snapshot(self, *, sees_pools: bool) -> tuple[Cluster, list[str]]:
        resources = self._api.get("/cluster/resources")
        try:
            cluster, notes = read_resources(resources, "")
        except InputError:
            raise DriverError(f"{self._connection.url} has stats for no node: is pvestatd running?") from None
        online = [node.name for node in cluster.nodes if node.state != "offline"]
        ha = self._ha([node.name for node in cluster.nodes], notes)
        pools = pools_from(resources) if sees_pools else None
        inventory = Inventory(self._hosts(online, notes), storages_from(resources), pools=pools)
        inventory = complete_inventory(self._api, inventory)
        notes += _unseen(inventory)
        nodes = tuple(inventory.describe(self._node(node, inventory.hosts.get(node.name))) for node in cluster.nodes)
        reader = GuestReader(self._api, inventory, ha, self._settings.agent, online, notes)
        guests = reader.read(cluster.guests, resources)
        if balancer := other_balancer(table(self._api.get("/cluster/options")).get("crs")):
            notes.append(balancer)
        cluster = Cluster(nodes, guests, ha.config.rules_for({guest.sid: guest.node for guest in guests}))
        return cluster, notes + memory_gap(cluster)

    def _ha(self, nodes: list[str], notes: list[str]) -> Ha:
        status = table(self._api.get("/cluster/ha/status/manager_status"))
        if not flag(table(status.get("quorum")).get("quorate"), True):
            notes.append("the cluster has no quorum: nothing can move, and these stats may be old")
        resources = rows(self._api.get("/cluster/ha/resources"))
        config = HaConfig(resources, self._ha_list("groups"), self._ha_list("rules"), nodes)
        notes += [f"HA ignores its rule {name}, and so does crsd: {why}" for name, why in config.dropped.items()]
        ha = Ha(config, HaStatus.parse(table(status.get("manager_status"))))
        if notice := ha.status.notice():
            notes.append(notice)
        return ha

    def _ha_list(self, name: str) -> list[Row]:
        try:
            return rows(self._api.get(f"/cluster/ha/{name}"))
        except ApiError as error:
            # Version 8 has no rules yet, and version 9 no groups any more.
            if error.status == 501 or "migrated to rules" in str(error):
                return []
            raise

    def _hosts(self, online: list[str], notes: list[str]) -> dict[str, PveNode]:
        hosts = {}
        for node in online:
            try:
                hosts[node] = read_host(self._api, node)
            except ApiError as error:
                if not error.concerns_one_node:
                    raise
                notes.append(f"no guest is moved to or from {node}: {error}")
        return hosts

    def _node(self, node: Node, host: PveNode | None) -> Node:
        if host is None:
            return node
        try:
            record = rows(self._api.get(f"/nodes/{node.name}/rrddata", timeframe="hour"))
        except ApiError as error:
            if not error.concerns_one_node:
                raise
            record = []
        # The API gives the ZFS cache and the pressure nowhere else, and only from version 9 on.
        arcsize = next((found for row in reversed(record) if (found := size(row.get("arcsize"))) is not None), 0)
        pressure = next(filter(None, map(pressure_from, reversed(record[-_RECENT_ROWS:]))), None)
        return replace(node, arcsize=min(arcsize, node.mem or 0), pressure=pressure)


def _unseen(inventory: Inventory) -> Iterator[str]:
    uses_zfs = any(storage.type == "zfspool" and storage.free for storage in inventory.storages.values())
    if uses_zfs and any(host.release < 9 for host in inventory.hosts.values()):
        yield "the API of Proxmox VE 8 does not give the ZFS cache: it counts as used memory here"
    if inventory.backups is None:
        yield "the backup jobs cannot be read: every move counts as a risk to the guest's backup"
    if inventory.pools is None:
        yield f"the token lacks Pool.Audit on /, which hides {FOR_POOLS['Pool.Audit']}"


def _base_url(written: str) -> str:
    """The API's address from a host name, or from what a browser's address bar shows."""
    url = written.strip().partition("#")[0]
    try:
        valid = TypeAdapter(HttpUrl).validate_python(url if "://" in url else f"https://{url}")
    except ValidationError as error:
        raise InputError(error.errors()[0]["msg"].removeprefix("Value error, "), place="--proxmox") from None
    parts = urlsplit(valid)._replace(query="")
    if "://" not in url and parts.port is None:
        parts = parts._replace(netloc=f"{parts.netloc}:{_PORT}")
    return parts.geturl().rstrip("/")


def _find_token(settings: Settings, file: str | Path | None) -> ApiToken:
    if file:
        return ApiToken.read(Path(file))
    if written := os.environ.get(TOKEN_VARIABLE):
        return ApiToken.parse(written, TOKEN_VARIABLE)
    if settings.agent.proxmox.token_file or os.access(token_path(settings), os.R_OK):
        return ApiToken.read(token_path(settings))
    raise InputError(f"no API token: put USER@REALM!ID=SECRET in {TOKEN_VARIABLE}, or in a file given as --token-file")


def _sum_of(hosts: list[Points]) -> Points:
    """The hosts' use together. A host adds nothing while it has no record, as when it was down."""
    total: Points = {}
    for points in hosts:
        for time, (cpu, mem) in points.items():
            before = total.get(time, (0.0, 0.0))
            total[time] = before[0] + cpu, before[1] + mem
    return total


def _share_out(spare: Points, nodes: list[Node], guests: tuple[Guest, ...]) -> Iterator[Series]:
    """Divide the hosts' own use among them: CPU by their cores, memory as it is divided today."""
    own_mem = {}
    for node in nodes:
        held = sum(guest.footprint for guest in guests if guest.node == node.name)
        own_mem[node.name] = max(1, (node.mem or 0) - node.arcsize - held)
    for node in nodes:
        cpu_part = node.maxcpu / sum(other.maxcpu for other in nodes)
        mem_part = own_mem[node.name] / sum(own_mem.values())
        points = {time: (max(0.0, cpu) * cpu_part, max(0.0, mem) * mem_part) for time, (cpu, mem) in spare.items()}
        yield series(f"node:{node.name}", points)
