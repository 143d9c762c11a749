"""All that crsd writes it reads back."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from crsd.files.cluster_file import dump_cluster, load_cluster, parse_cluster
from crsd.files.scenario import load_scenario, trace_ids, write_scenario
from crsd.files.writable import has_size, writable
from crsd.model.cluster import Cluster, Guest, GuestState, Node, NodeState, Objection, Rule, Stranding
from crsd.model.errors import InputError
from crsd.model.series import Series
from crsd.model.words.units import GIB, parse_duration, parse_size, show_duration, show_size
from crsd.scheduler.state.history import History

pytestmark = pytest.mark.filterwarnings("ignore::crsd.model.words.doubts.InputWarning")
SOME = settings(max_examples=60, deadline=None, derandomize=True)

names = st.text("ab\r\n\t ,;\"'#\\\x00\x1a\x85\u2028\ufeffé😀", min_size=1, max_size=4)
cores = st.sampled_from([0, 1e-9, 0.5, 1.125, 4, 1e6])
sizes = st.sampled_from([0, 1, 14336, 8 * GIB, 2**62])


def several(items, **more):
    return st.lists(items, max_size=3, **more).map(tuple)


@st.composite
def clusters(draw):
    homes = draw(st.lists(names, min_size=1, max_size=3, unique=True))
    either = {
        "maxcpu": cores,
        "maxmem": sizes,
        "cpu": st.none() | cores,
        "mem": st.none() | sizes,
    }
    nodes = [draw(st.builds(Node, st.just(n), state=st.sampled_from(get_args(NodeState)), **either)) for n in homes]
    place = st.sampled_from([*homes, "gone"])
    guest = st.builds(
        Guest,
        names.map("vm:{}".format),
        place,
        state=st.sampled_from(get_args(GuestState)),
        name=names,
        blockers=several(names),
        migrating_to=st.none() | place,
        allowed_nodes=st.none() | several(st.sampled_from(homes)),
        takes=st.none() | st.dictionaries(names, sizes, max_size=2),
        objections=several(st.builds(Objection, names, nodes=st.none() | several(place))),
        stranded=st.none() | st.builds(Stranding, names, several(names)),
        **either,
    )
    kinds = st.sampled_from(["together", "apart", "nodes"])
    rule = st.builds(Rule, kinds, several(names), nodes=st.dictionaries(place, st.integers(-9, 9)), pool=names)
    return Cluster(tuple(nodes), draw(several(guest, unique_by=lambda one: one.sid)), draw(several(rule)))


@SOME
@given(clusters())
def test_a_snapshot_is_a_cluster_file(cluster):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "c.json").write_text(json.dumps(dump_cluster(writable(cluster))))
        read = load_cluster(Path(folder, "c.json"))
    assert read == writable(cluster) == writable(read)
    assert [replace(one, migrating_to=None, lock="") for one in read.guests] == [
        replace(one, migrating_to=None) for one in cluster.guests
    ]


def test_dumping_alone_hides_no_mistake_of_a_program():
    with pytest.raises(InputError, match="there is no node 'b'"):
        parse_cluster(dump_cluster(Cluster((Node("a", 1, GIB),), (Guest("vm:1", "b"),))))


@SOME
@given(clusters(), cores, sizes)
def test_a_saved_history_is_a_scenario(cluster, cpu, mem):
    assume(any(has_size(node) and node.state != "offline" for node in cluster.nodes))
    running = [guest.sid for guest in cluster.guests if guest.state == "running"]
    series = [Series(sid, (1.8e9, 1.8e9 + 300), (0, cpu), (0, mem)) for sid in running]
    with tempfile.TemporaryDirectory() as folder:
        write_scenario(Path(folder), cluster, series)
        read = load_scenario(Path(folder))
    later = read.trace.times == 300
    assert sorted(trace_ids(read.cluster)[id] for id in read.trace.ids[later]) == sorted(running)
    assert read.trace.stats[later].tolist() == [[round(cpu, 4), mem, 0]] * len(running)


@SOME
@given(clusters())
def test_a_stored_history_loads(cluster):
    history = History()
    for step in range(5):
        history.record(cluster, 1.8e9 + 400 * step)
    read = History.load(history.dump())
    assert list(map(read.series, read.ids())) == list(map(history.series, history.ids()))


@SOME
@given(st.integers(0, 2**50), st.integers(0, 10**8))
def test_what_a_message_shows_can_be_typed(size, seconds):
    assert parse_size(show_size(size)) == pytest.approx(size, rel=0.01)
    assert parse_duration(show_duration(seconds)) == pytest.approx(seconds, rel=0.05)
