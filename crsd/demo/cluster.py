"""The demo's cluster: the daemons as they ship, with their times cut from minutes to seconds."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import AsyncIterator
from pathlib import Path

from crsd.client.session import CONNECT_S
from crsd.daemon.agent import AgentDaemon
from crsd.daemon.leader import LeaderDaemon
from crsd.daemon.shell import Daemon
from crsd.demo.units import PretendUnits
from crsd.drivers.sim.builtin import builtin_cluster
from crsd.files.cluster_file import dump_cluster
from crsd.model.cluster import Cluster
from crsd.model.errors import UnavailableError
from crsd.protocol.topics import CHANNELS, role_of
from crsd.settings.schema import AgentSettings, BalancerSettings, LeaderSettings, Limits, MqttSettings, Settings
from crsd.transport.credentials import login_for
from crsd.transport.mqtt import BrokerError, connect

INTERVAL_S, HOLD_S = 0.5, 2.0
LEASE = "3s"
BACKOFF = "2s"
MIGRATION_TIME = "1.5s"
SHOWCASE_INTERVAL, SHOWCASE_LEASE, SHOWCASE_MIGRATION_TIME = "1s", "5s", "6s"
_POLL_S = 0.05


def demo_settings(folder: Path, mqtt: MqttSettings, balancer: BalancerSettings) -> Settings:
    """The leader's settings. The cluster's name is random, so that it meets no real one on the same broker."""
    steady = balancer.steady.model_copy(update={"hold": HOLD_S})
    sim = {"world_dir": folder / "world", "migration_time": MIGRATION_TIME}
    return Settings(
        cluster=f"demo-{secrets.token_hex(4)}",
        node=builtin_cluster().nodes[0].name,
        state_dir=folder / "leader",
        mqtt=mqtt,
        agent=AgentSettings.model_validate({"driver": "sim", "interval": f"{INTERVAL_S}s", "listen": "", "sim": sim}),
        leader=LeaderSettings.model_validate({"lease": LEASE, "listen": ""}),
        limits=Limits.model_validate({"backoff": BACKOFF}),
        balancer=balancer.model_copy(update={"mode": "auto", "interval": INTERVAL_S, "steady": steady}),
    )


def showcase_settings(demo: Settings, cluster: Cluster) -> Settings:
    """The demo's settings for this cluster, which advises, and is slow enough for a person to follow."""
    file = demo.state_dir.parent / "cluster.json"
    file.write_text(json.dumps(dump_cluster(cluster)), "utf-8")
    sim = {"cluster_file": file, "world_dir": demo.agent.sim.world_dir, "migration_time": SHOWCASE_MIGRATION_TIME}
    agent = AgentSettings.model_validate({"driver": "sim", "interval": SHOWCASE_INTERVAL, "listen": "", "sim": sim})
    return demo.model_copy(
        update={
            "node": cluster.nodes[0].name,
            "agent": agent,
            "leader": LeaderSettings.model_validate({"lease": SHOWCASE_LEASE, "listen": ""}),
            "balancer": demo.balancer.model_copy(update={"mode": "advise", "interval": agent.interval}),
        }
    )


@contextlib.asynccontextmanager
async def demo_cluster(settings: Settings, cluster: Cluster) -> AsyncIterator[None]:
    """Run a leader, and an agent for each node."""
    url = settings.mqtt.brokers[0]
    folder = settings.state_dir.parent
    try:
        async with connect(url, login_for(settings, "leader"), (), lambda *_: None, CONNECT_S):
            pass
    except BrokerError as error:
        raise UnavailableError(f"cannot reach the broker {url}: {error}") from None
    agents = [
        AgentDaemon(settings.model_copy(update={"node": node.name, "state_dir": folder / node.name}))
        for node in cluster.nodes
    ]
    for agent in agents:
        agent.units = PretendUnits()
    daemons = [LeaderDaemon(settings), *agents]
    stop = asyncio.Event()
    running = asyncio.gather(*(daemon.run(stop) for daemon in daemons))
    try:
        await _connected(daemons)
        yield
    finally:
        stop.set()
        await running
        await asyncio.gather(*map(_clear_retained, daemons))


async def _connected(daemons: list[Daemon]) -> None:
    """Give each daemon the time to connect, so that even the shortest demo does not end in the midst of that."""
    for _ in range(round(CONNECT_S / _POLL_S)):
        await asyncio.sleep(_POLL_S)
        if all(link.connection for daemon in daemons for link in daemon.links):
            return


async def _clear_retained(daemon: Daemon) -> None:
    """Leave nothing behind on a broker that outlives the demo."""
    login = login_for(daemon.settings, daemon.kind)
    role = role_of(login.identity)
    stem = daemon.topics.from_sender(role, login.identity).removesuffix("+")
    topics = [stem + channel.name for channel in CHANNELS.values() if channel.retained and channel.role == role]
    with contextlib.suppress(BrokerError):
        async with connect(daemon.settings.mqtt.brokers[0], login, (), lambda *_: None, CONNECT_S) as connection:
            for topic in topics:
                connection.publish(topic, b"", 1, retain=True)
            await asyncio.sleep(0)
            # The broker answers this only after it has taken what was sent before.
            await connection.subscribe(topics)
