"""Checks on whether a target is open, and has the cores and the memory."""

from collections.abc import Iterator
from functools import partial

from crsd.model.moves import Reason, Refusal
from crsd.model.words.units import show_size
from crsd.scheduler.constraints.barrier import Barrier, BarrierKind
from crsd.scheduler.constraints.context import Context
from crsd.scheduler.constraints.overrides import Overrides
from crsd.scheduler.constraints.work import WORK_TABLE
from crsd.scheduler.state.assignment import Assignment, Unit, arrival_size


def node_barriers(context: Context, unit: Unit, overrides: Overrides) -> Iterator[Barrier]:
    """The nodes that receive nothing, and those with too few cores."""
    index = context.index
    cores = max(guest.maxcpu for guest in unit)

    def too_small(node: int) -> Refusal:
        return Refusal(Reason.CORES, f"{index.names[node]} has {index.maxcpu[node]:g} cores, {cores:g} are needed")

    receiving = context.reachable if WORK_TABLE[overrides.work].restores else context.receiving
    if overrides.returning:
        receiving = index.online
    yield Barrier(BarrierKind.FIXED, ~receiving, partial(_not_receiving, context))
    yield Barrier(BarrierKind.FIXED, index.maxcpu < cores, too_small)
    if (index.pressed or context.leader_state.relieved) and not overrides.returning:
        yield Barrier(BarrierKind.LIVE, context.spared(overrides.work), partial(_spared, context))


def _spared(context: Context, number: int) -> Refusal:
    index = context.index
    if number in index.pressed:
        detail = f"{index.names[number]} is under pressure: {index.waiting(number)}"
    else:
        detail = f"{index.names[number]} was under pressure a short while ago, and is not filled again"
    return Refusal(Reason.PRESSURE, detail, "balancer.steady.pressure_high")


def restoring(node: str) -> Refusal:
    return Refusal(Reason.RESTORING, f"{node} receives no others until its own guests are back")


def _not_receiving(context: Context, number: int) -> Refusal:
    node = context.index.nodes[number]
    if node.state != "online":
        state = "offline" if node.state == "offline" else "in maintenance"
        return Refusal(Reason.NODE_UNAVAILABLE, f"{node.name} is {state}")
    if context.draining[number]:
        return Refusal(Reason.DRAINING, f"{node.name} is draining")
    if context.reachable[number]:
        return restoring(node.name)
    detail = f"{node.name} receives no guests for a while, since migrations to it failed or were refused"
    return Refusal(Reason.TARGET_RESTING, detail, "limits.cooldown")


def memory_barriers(context: Context, assignment: Assignment, unit: Unit, overrides: Overrides) -> Iterator[Barrier]:
    """The nodes that the unit would fill beyond the ceiling."""
    index = context.index
    size = arrival_size(unit)

    def too_full(node: int) -> Refusal:
        share = assignment.shares(more_mem=size)[1][node]
        reserve = f" with its reserve of {show_size(index.reserve[node])}" if index.reserve[node] else ""
        detail = (
            f"{show_size(size)} more would fill {index.names[node]} to {share:.1%}{reserve},"
            f" above the ceiling of {context.ceiling(overrides) * 100:g}%"
        )
        drains_own = overrides.ceiling is not None and WORK_TABLE[overrides.work].evacuates
        return Refusal(Reason.MEMORY, detail, "--ceiling" if drains_own else "limits.memory_ceiling")

    if size:
        yield Barrier(BarrierKind.MEMORY, context.room(assignment, overrides) < size, too_full)
