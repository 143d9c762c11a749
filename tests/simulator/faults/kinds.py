"""Each thing that can go wrong. A fault is given a victim, a guest and a node, and uses those that it needs."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from crsd.model.cluster import Guest
from crsd.model.words.units import GIB
from tests.simulator.world.network import LATENCY_S, Link
from tests.simulator.world.process import Seat
from tests.simulator.world.twin import TwinMachine
from tests.simulator.world.whole import World


@dataclass(frozen=True, slots=True)
class Blow:
    seat: Seat
    sid: str
    node: str
    until_s: float


def _time_out(world: World, links: list[Link], until_s: float) -> None:
    """A long silence may end a connection by its keepalive, or go unnoticed."""
    noticed_s = world.timeline.now_s + world.timing.lease_s * world.rng.uniform(0.5, 3)
    for link in links if noticed_s < until_s else ():
        world.timeline.at(noticed_s, link.drop)


def _some_links(world: World, seat: Seat) -> list[Link]:
    return seat.links if world.rng.random() < 0.6 else [world.rng.choice(seat.links)]


def crash(world: World, blow: Blow) -> None:
    world.crash(blow.seat, blow.until_s)


def freeze(world: World, blow: Blow) -> None:
    if blow.seat.process:
        blow.seat.process.freeze(blow.until_s)
        _time_out(world, blow.seat.links, blow.until_s)


def lost_disk(world: World, blow: Blow) -> None:
    crash(world, blow)
    blow.seat.disk.document = None
    blow.seat.disk.damage = ""
    blow.seat.disk.losses_s.append(world.timeline.now_s)


def emptied_state(world: World, blow: Blow) -> None:
    """The state file is cut to nothing, in a crash that may take the brokers' retained messages too."""
    lost_disk(world, blow)
    blow.seat.disk.damage = "leader.db was damaged or empty"
    if world.rng.random() < 0.5:
        lost_retained(world, blow)


def lost_retained(world: World, blow: Blow) -> None:
    """The brokers restart within a lease, and have kept nothing."""
    for link in _some_links(world, blow.seat):
        link.broker.crash(world.timeline.now_s + 0.01, forget=True)


def lost_leader(world: World, blow: Blow) -> None:
    """An order is given while the standbys are down. Then the power fails, and they are back first."""
    leader = world.witness.leader
    cut_s = min(world.timeline.now_s + 1.2 * world.timing.lease_s + 3, world.setup.storm_s)
    if leader is None or cut_s >= world.setup.storm_s:
        return
    for seat in world.candidates:
        if seat is not leader:
            world.crash(seat, cut_s + 0.1)
    order = world.rng.choice(({"verb": "pause"}, {"verb": "drain", "nodes": (blow.node,)}))
    world.timeline.at(cut_s - 3, lambda: world.operator.ask(**order))
    world.timeline.at(cut_s, world.crash, leader, min(cut_s + world.rng.uniform(30, 120), world.setup.storm_s))
    for broker in world.network.brokers:
        world.timeline.at(cut_s, partial(broker.crash, cut_s, forget=True))


def twin_machine(world: World, blow: Blow) -> None:
    TwinMachine(world, blow.node, blow.until_s)
    world.timeline.at(blow.until_s, world.operator.ask, "status")


def odd_guest(world: World, blow: Blow) -> None:
    def rename(name: str) -> None:
        world.hypervisors.guests[blow.sid] = replace(world.hypervisors.guests[blow.sid], name=name)

    rename(world.rng.choice(("x" * 300, "\udc80")))
    world.timeline.at(blow.until_s, rename, "")


def unreachable_target(world: World, blow: Blow) -> None:
    """Its agent is well, but no other hypervisor reaches it."""
    unreachable = world.hypervisors.unreachable_until_s
    unreachable[blow.node] = max(unreachable[blow.node], blow.until_s)


def full_disk(world: World, blow: Blow) -> None:
    blow.seat.disk.full_until_s = max(blow.seat.disk.full_until_s, blow.until_s)


def slow_disk(world: World, blow: Blow) -> None:
    blow.seat.disk.slow_until_s = max(blow.seat.disk.slow_until_s, blow.until_s)


def clock_jump(world: World, blow: Blow) -> None:
    blow.seat.wall_offset_s += world.rng.choice((-1, 1)) * world.rng.choice((30, 3600, 30 * 86400))


def reload(world: World, blow: Blow) -> None:
    if blow.seat.process:
        blow.seat.process.reload()


def lost_node(world: World, blow: Blow) -> None:
    for seat in world.seats:
        if seat.node == blow.seat.node:
            world.crash(seat, blow.until_s)
    world.hypervisors.lose_node(blow.seat.node)


def power_cut(world: World, blow: Blow) -> None:
    """Every daemon and broker stops at once, and each comes back in its own time."""
    for seat in world.seats:
        world.crash(seat, world.rng.uniform(world.timeline.now_s, blow.until_s))
    for broker in world.network.brokers:
        broker.crash(world.rng.uniform(world.timeline.now_s, blow.until_s), forget=True)


def hypervisor_outage(world: World, blow: Blow) -> None:
    down = world.hypervisors.down_until_s
    down[blow.seat.node] = max(down[blow.seat.node], blow.until_s)


def broker_crash(world: World, blow: Blow) -> None:
    for link in _some_links(world, blow.seat):
        link.broker.crash(blow.until_s, forget=world.rng.random() < 0.7)


def broker_freeze(world: World, blow: Blow) -> None:
    for link in _some_links(world, blow.seat):
        link.broker.freeze(blow.until_s)
        _time_out(world, link.broker.links, blow.until_s)


def last_words(world: World, blow: Blow) -> None:
    """Every broker falls silent, and what it passed on in its last moment arrives long after."""
    now_s = world.timeline.now_s
    for link in world.agents[blow.seat.node].links:
        link.down.stalled_until_s = max(link.down.stalled_until_s, world.rng.uniform(now_s, blow.until_s))
    for broker in world.network.brokers:
        world.timeline.after(1.5 * LATENCY_S, broker.freeze, blow.until_s)


def _cut(world: World, links: list[Link], until_s: float, *, up: bool = True, down: bool = True) -> None:
    for link in links:
        for lane in [link.up] * up + [link.down] * down:
            lane.cut_until_s = max(lane.cut_until_s, until_s)
    _time_out(world, links, until_s)


def cut_link(world: World, blow: Blow) -> None:
    _cut(world, _some_links(world, blow.seat), blow.until_s)


def half_open_link(world: World, blow: Blow) -> None:
    up = world.rng.random() < 0.5
    _cut(world, _some_links(world, blow.seat), blow.until_s, up=up, down=not up)


def stalled_link(world: World, blow: Blow) -> None:
    for link in _some_links(world, blow.seat):
        lane = world.rng.choice((link.up, link.down))
        lane.stalled_until_s = max(lane.stalled_until_s, blow.until_s)


def noise(world: World, blow: Blow) -> None:
    """Messages are lost, late and repeated, on the victim's links or on all."""
    everyone = [link for broker in world.network.brokers for link in broker.links]
    for link in world.rng.choice((blow.seat.links, everyone)):
        for lane in (link.up, link.down):
            lane.noisy_until_s = max(lane.noisy_until_s, blow.until_s)


def partition(world: World, blow: Blow) -> None:
    """The nodes and brokers fall into two sides. etcd's majority is on the side away from the victim."""
    names = [*world.agents, *(broker.name for broker in world.network.brokers)]
    side = {name for name in names if name == blow.seat.node or world.rng.random() < 0.4}
    for seat in world.seats:
        _cut(world, [link for link in seat.links if (link.broker.name in side) != (seat.node in side)], blow.until_s)
        if seat.node in side:
            seat.etcd_cut_until_s = max(seat.etcd_cut_until_s, blow.until_s)


def etcd_outage(world: World, blow: Blow) -> None:
    world.etcd.down_until_s = max(world.etcd.down_until_s, blow.until_s)


def etcd_data_loss(world: World, blow: Blow) -> None:
    world.etcd.wipe()


def others_stop_or_start(world: World, blow: Blow) -> None:
    guest = world.hypervisors.guests[blow.sid]
    world.hypervisors.arrive(replace(guest, state=world.rng.choice(("running", "stopped"))))


def others_move(world: World, blow: Blow) -> None:
    world.hypervisors.move(blow.sid, world.rng.choice(list(world.agents)))


def others_lock(world: World, blow: Blow) -> None:
    def set_lock(lock: str) -> None:
        world.hypervisors.guests[blow.sid] = replace(world.hypervisors.guests[blow.sid], lock=lock)

    set_lock("backup")
    world.timeline.at(blow.until_s, set_lock, "")


def others_start_twice(world: World, blow: Blow) -> None:
    world.hypervisors.start_twin(blow.sid, world.rng.choice(list(world.agents)))
    world.timeline.at(blow.until_s, world.hypervisors.end_twin, blow.sid)


def others_fill_node(world: World, blow: Blow) -> None:
    """A large new guest starts, and commands reach the node only after its agent has seen that."""
    hypervisors, now_s = world.hypervisors, world.timeline.now_s
    size = max(int(0.88 * hypervisors.nodes[blow.node].maxmem) - hypervisors.used(blow.node), GIB)
    sids = (f"vm:{number}" for number in itertools.count(100 + len(hypervisors.guests)))
    hypervisors.arrive(Guest(next(sid for sid in sids if sid not in hypervisors.guests), blow.node, 8, size, 0.1, size))
    for link in world.agents[blow.node].links:
        link.down.stalled_until_s = max(link.down.stalled_until_s, now_s + 0.8 * world.timing.lease_s)


Fault = Callable[[World, Blow], None]
FAULTS: tuple[Fault, ...] = (
    crash,
    freeze,
    lost_disk,
    emptied_state,
    lost_retained,
    lost_leader,
    twin_machine,
    odd_guest,
    unreachable_target,
    full_disk,
    slow_disk,
    clock_jump,
    reload,
    lost_node,
    power_cut,
    hypervisor_outage,
    broker_crash,
    broker_freeze,
    last_words,
    cut_link,
    half_open_link,
    stalled_link,
    noise,
    partition,
    others_stop_or_start,
    others_move,
    others_lock,
    others_start_twice,
    others_fill_node,
)
ETCD_FAULTS = (etcd_outage, etcd_data_loss)
