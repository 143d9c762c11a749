"""Scenarios made from a seed, so that they need no outside data."""

import json
from dataclasses import replace

import numpy as np

from crsd.files.cluster_file import dump_cluster
from crsd.files.scenario import Scenario, trace_ids
from crsd.files.trace import Trace
from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.words.units import GIB

HOUR = 3600


def scenario_of(cluster, step_s, stats, **conditions):
    """`stats` is [step, id, (cpu, mem, memhost)], with the nodes' own loads after the guests'."""
    steps, ids, _ = stats.shape
    times, places = np.repeat(np.arange(steps) * float(step_s), ids), np.tile(np.arange(ids, dtype=np.int32), steps)
    return Scenario(cluster, Trace(times, places, stats.reshape(-1, 3)), float(steps * step_s), **conditions)


def table_of(scenario, step_s):
    """The stats as [step, id, 3], each row holding until its id's next."""
    trace, times = scenario.trace, np.arange(0, scenario.duration_s, step_s)
    table = np.zeros((len(times), len(trace_ids(scenario.cluster)), 3))
    for place in np.unique(trace.ids):
        own = trace.ids == place
        table[:, place] = trace.stats[own][np.searchsorted(trace.times[own], times, "right") - 1]
    return table


def bursty(seed=0, hours=6, nodes=4, **conditions):
    """Eight guests a node, of which two work in bursts of about an hour. They start on all nodes but the last."""
    rng, guests, steps = np.random.default_rng(seed), 8 * nodes, hours * 12
    cores = np.where(np.arange(guests) < 2 * nodes, 6, 1)
    busy = np.logical_xor.accumulate(rng.random((steps, guests)) < 0.06)
    stats = np.zeros((steps, guests + nodes, 3))
    stats[:, :guests, 0] = (cores * np.where(busy, 0.9, 0.1) * rng.uniform(0.9, 1.1, busy.shape)).round(2)
    stats[:, :guests, 1] = np.where(cores > 1, 6, 3) * GIB
    stats[:, guests:, :2] = 0.3, 2 * GIB
    cluster = Cluster(
        tuple(Node(f"n{node}", 16, 64 * GIB) for node in range(nodes)),
        tuple(Guest(f"vm:{100 + i}", f"n{i % (nodes - 1)}", int(cores[i]), 8 * GIB) for i in range(guests)),
    )
    return scenario_of(cluster, 300, stats, **conditions)


def jittered(scenario, seed=0):
    """The scenario with each guest's CPU off by up to 30% in every 10 s report."""
    table, guests = table_of(scenario, 10), len(scenario.cluster.guests)
    table[:, :guests, 0] *= np.random.default_rng(seed).uniform(0.7, 1.3, (len(table), guests))
    return replace(scenario, trace=scenario_of(scenario.cluster, 10, table).trace)


def trace_lines(scenario):
    ids, trace = trace_ids(scenario.cluster), scenario.trace
    yield "time,id,cpu,mem,memhost"
    for time, place, (cpu, mem, memhost) in zip(trace.times, trace.ids, trace.stats.tolist(), strict=True):
        yield f"{time:.0f},{ids[place]},{cpu:g},{mem:.0f},{round(memhost) or ''}"


def save(scenario, folder):
    folder.mkdir(parents=True, exist_ok=True)
    conditions = {"duration": scenario.duration_s, "bandwidth": scenario.bandwidth, "failing": sorted(scenario.failing)}
    (folder / "cluster.json").write_text(json.dumps(dump_cluster(scenario.cluster)))
    (folder / "scenario.json").write_text(json.dumps(conditions))
    (folder / "trace.csv").write_text("\n".join(trace_lines(scenario)) + "\n")
    return folder
