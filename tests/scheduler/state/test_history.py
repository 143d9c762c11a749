from dataclasses import replace

import numpy as np
import pytest

from crsd.model.cluster import Cluster, Guest, Node
from crsd.model.series import Series
from crsd.model.words.units import GIB
from crsd.scheduler.state.history import WEEK_S, History

START, HOUR, DAY = 1_800_000_000, 3600, 86400
NODES = (Node("a", 8, 32 * GIB), Node("b", 8, 32 * GIB))


def cluster(cpu=1.0, node="a", sid="vm:1", **more):
    return Cluster(NODES, (Guest(sid, node, 4, 8 * GIB, cpu, 2 * GIB, **more),))


def feed(history, given, start_s, duration_s, step_s=300, disturbed=frozenset()):
    for time_s in range(start_s, start_s + duration_s, step_s):
        history.record(given, time_s, disturbed)
    return history


def size(history):
    return sum(map(len, history.dump()))


def test_a_slot_holds_the_mean_of_its_rounds():
    history = feed(feed(History(), cluster(1), START, 200, 10), cluster(4, memhost=5 * GIB), START + 200, 110, 10)
    assert history.series("vm:1") == Series("vm:1", (START,), (2.0,), (3.0 * GIB,))


def test_the_last_hour_is_fine_and_the_rest_coarse():
    history = feed(History(), cluster(), START, 3 * HOUR + 300)
    assert np.diff(history.series("vm:1").times).tolist() == [900] * 8 + [300] * 11
    assert history.span_s == 3 * HOUR


def test_a_node_is_kept_without_its_guests_and_its_cache():
    given = replace(cluster(), nodes=(Node("a", 8, 32 * GIB, cpu=1.5, mem=9 * GIB, arcsize=4 * GIB), NODES[1]))
    history = feed(History(), given, START, 600)
    assert history.series("node:a") == Series("node:a", (START,), (0.5,), (3.0 * GIB,))
    assert history.ids() == ("node:a", "node:b", "vm:1")


def test_history_follows_a_guest_but_leaves_out_its_migration():
    history = feed(History(), cluster(1), START, 300)
    feed(history, cluster(4, migrating_to="b"), START + 300, 300, disturbed=frozenset("ab"))
    feed(history, cluster(2, "b"), START + 600, 600)
    assert history.series("vm:1").cpu == (1, 2)
    assert history.series("node:b").times == (START, START + 600)


def test_gaps_stops_and_new_guests_are_unknown_and_not_zero():
    history = feed(History(), cluster(1), START, 900)
    feed(history, cluster(state="stopped"), START + DAY, 900)
    feed(history, cluster(3, sid="vm:2"), START + 2 * DAY, 1200)
    week = history.moments(["vm:1", "vm:2", "vm:never"], 48).week[:, 0]
    np.testing.assert_array_equal(week, [[1, np.nan, np.nan], [np.nan] * 3, [np.nan, 3, np.nan]])
    assert history.series("vm:never").times == ()


def test_it_stops_growing_after_a_week():
    history = feed(History(), cluster(1), START, WEEK_S + HOUR)
    full = size(history)
    feed(history, cluster(2), START + WEEK_S + HOUR, WEEK_S + HOUR)
    assert size(history) == pytest.approx(full, rel=0.001)
    assert (history.span_s, set(history.series("vm:1").cpu)) == (WEEK_S, {2})
    assert len(history.moments(["vm:1"], 48).week) == 48


def test_a_week_of_50000_guests_on_1000_nodes_is_far_below_300_mib():
    guests = tuple(Guest(f"vm:{number}", "a", 1, GIB, 0.5) for number in range(510))
    history = feed(History(), Cluster(NODES, guests), START, WEEK_S + HOUR, 900)
    assert 100 * size(history) < 150 * 2**20


def test_short_lived_guests_do_not_grow_it_or_pass_on_their_figures():
    history, lasting = History(), cluster().guests
    for slot in range(60):
        brief = tuple(Guest(f"vm:{slot}-{number}", "a", 1, GIB, slot) for number in range(100))
        history.record(Cluster(NODES, lasting + brief), START + 300 * slot)
    assert len(history.ids()) < 1300
    assert history.series("vm:1").times[0] == START
    assert history.series("vm:58-0").cpu == (58,)


def test_a_guest_that_is_gone_for_a_week_is_forgotten_but_not_sooner():
    history = feed(feed(History(), cluster(), START, HOUR), Cluster(()), START + HOUR, 6 * DAY)
    assert history.series("vm:1").times
    assert feed(history, Cluster(()), START + HOUR + 6 * DAY, DAY + HOUR).ids() == ()


def test_a_clock_that_is_years_ahead_for_a_while_erases_nothing():
    history = feed(History(), cluster(1), START, DAY)
    feed(history, cluster(2), START + 3650 * DAY, HOUR)
    feed(history, cluster(3), START + DAY + HOUR, 2 * HOUR)
    series = history.series("vm:1")
    assert (series.times[0], series.times[-1]) == (START, START + DAY + 3 * HOUR - 600)
    assert list(series.cpu) == sorted(series.cpu)


def test_a_clock_that_goes_back_keeps_the_past_in_order():
    history = feed(feed(History(), cluster(1), START, DAY), cluster(2), START - 30 * DAY, 2 * HOUR)
    series = history.series("vm:1")
    assert history.span_s > DAY + HOUR
    assert list(series.cpu) == sorted(series.cpu)
    assert series.times[-1] < START - 29 * DAY


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("wrong_for_s", [10, 2 * HOUR])
@pytest.mark.parametrize(
    "errors_s",
    [
        [-START],
        [-3000 * DAY],
        [-2 * DAY],
        [-HOUR],
        [HOUR],
        [2 * DAY],
        [3000 * DAY],
        [-START, -900 * DAY],
        [99 * DAY, -START],
    ],
)
def test_a_wrong_clock_and_its_correction_leave_the_history_where_it_was(errors_s, wrong_for_s, restarts):
    history = feed(History(), cluster(1), START, 3 * DAY, 900)
    now_s = START + 3 * DAY
    for error_s in (*errors_s, 0):
        history = History.load(history.dump()) if restarts else history
        feed(history, cluster(2), now_s + error_s, wrong_for_s)
        now_s += wrong_for_s
    series = history.series("vm:1")
    assert series.times[0] == pytest.approx(START, abs=1800)
    assert series.times[-1] < now_s
    assert series.cpu.count(1) >= 3 * 96 - 6
    assert list(series.cpu) == sorted(series.cpu)


def test_a_pause_after_a_corrected_clock_moves_nothing():
    history = feed(feed(History(), cluster(1), START + 2 * DAY, DAY), cluster(2), START + DAY, 3 * DAY)
    before = history.series("vm:1").times[:300]
    assert feed(history, cluster(3), START + 4 * DAY + HOUR, HOUR).series("vm:1").times[:300] == before


def test_backfill_fills_only_what_was_not_recorded():
    history = feed(History(), cluster(1), START, 2 * HOUR)
    times = tuple(range(START - 9 * DAY, START + DAY, 1800))
    history.backfill(Series("vm:1", times, (3.0,) * len(times), (1.0 * GIB,) * len(times)))
    series = history.series("vm:1")
    assert all(cpu == (3 if time < START else 1) for time, cpu in zip(series.times, series.cpu, strict=True))
    assert START - WEEK_S <= series.times[0] < START - 6 * DAY
    assert series.times[-1] < START + 2 * HOUR


def test_noise_is_what_a_figure_differs_by_from_the_last_few_rounds():
    history = History()

    def noise(cpu, rounds):
        feed(history, cluster(cpu), START, rounds, 1)
        return history.moments(["vm:1", "vm:never"], 48).noise.tolist()

    assert noise(1, 1) == [0, 0]
    assert noise(3, 1) == pytest.approx([1.8, 0])
    assert noise(3, 30) == [0, 0]
    assert noise(1, 1) == [0, 0], "after a long calm, a new figure is believed at once"


def test_absurd_figures_stay_finite():
    history = feed(History(), cluster(1e6, memhost=2**62), START, 600)
    assert np.isfinite(history.moments(["vm:1"], 48).hour).all()


def test_it_survives_a_restart():
    before = feed(feed(History(), cluster(1), START, DAY), cluster(2, sid="vm:é"), START + DAY, HOUR + 300)
    after = History.load(before.dump())
    assert (after.ids(), after.span_s) == (before.ids(), before.span_s)
    for history in (before, after):
        feed(history, cluster(3, sid="vm:é"), START + DAY + 2 * HOUR, 2 * HOUR)
    assert after.series("vm:1") == before.series("vm:1")
    assert after.series("vm:é").cpu[-1] == 3
    assert History.load(History().dump()).ids() == ()


@pytest.mark.parametrize(
    "damage",
    [
        lambda chunks: [],
        lambda chunks: chunks[:-1],
        lambda chunks: [*chunks, chunks[-1]],
        lambda chunks: [chunks[0], *chunks[:0:-1]],
        lambda chunks: [*chunks[:-1], chunks[-1][:-1] + b"\x01"],
        lambda chunks: [b"", *chunks[1:]],
    ],
)
def test_damaged_chunks_are_refused(damage):
    with pytest.raises(ValueError, match="history"):
        History.load(damage(list(feed(History(), cluster(), START, DAY).dump())))


def test_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr("crsd.scheduler.state.history.FORMAT", 2)
        chunks = list(History().dump())
    with pytest.raises(ValueError, match="format 1"):
        History.load(chunks)
