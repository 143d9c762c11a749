import json
from dataclasses import replace

import pytest

from crsd.files.scenario import load_scenario, write_scenario
from crsd.model.cluster import Cluster, Guest, Node, Rule
from crsd.model.errors import InputError
from crsd.model.series import Series
from crsd.model.words.units import GIB
from tests.replay.made import bursty, save, table_of

START = 1_800_000_000
LIVE = Cluster(
    (Node("a", 8, 32 * GIB, cpu=3, mem=20 * GIB, arcsize=GIB), Node("b", 8, 32 * GIB)),
    (
        Guest('vm:"x", y', "a", 2, 4 * GIB, 1, GIB, lock="backup", resting="cooldown"),
        Guest("vm:new", "a", 2, 4 * GIB, 0.25, GIB, memhost=2 * GIB, migrating_to="b"),
        Guest("vm:off", "b", 2, 4 * GIB, state="stopped"),
    ),
    (Rule("apart", ("vm:new", "vm:off")),),
)
PAST = [
    Series('vm:"x", y', (START + 900, START + 1800), (1.125, 2), (GIB, 3 * GIB)),
    Series("node:a", (START,), (-0.0,), (GIB,)),
    Series("vm:deleted", (START - 9000,), (1,), (GIB,)),
]


def test_a_written_scenario_reads_back(tmp_path):
    write_scenario(tmp_path / "new" / "week", LIVE, iter(PAST))
    scenario = load_scenario(tmp_path / "new" / "week")
    assert (scenario.start_s, scenario.duration_s) == (START, 2100)
    first, _, last = table_of(scenario, 900)[:, :, :2].tolist()
    assert first == [[1.125, GIB], [0.25, 2 * GIB], [0, 0], [0, GIB], [0, 0]]
    assert last == [[2, 3 * GIB], *first[1:]]
    assert scenario.cluster.rules[0].guests == LIVE.rules[0].guests
    assert not any(guest.lock or guest.resting or guest.migrating_to for guest in scenario.cluster.guests)


def test_a_scenario_is_never_overwritten(tmp_path):
    write_scenario(tmp_path, LIVE, PAST)
    with pytest.raises(InputError, match="already exists"):
        write_scenario(tmp_path, replace(LIVE, guests=()), [])
    assert len(load_scenario(tmp_path).cluster.guests) == 3


def test_conditions_take_units(tmp_path):
    save(bursty(hours=1), tmp_path)
    (tmp_path / "scenario.json").write_text(
        '{"duration": "30m", "bandwidth": "1GiB", "start": "2027-01-15T09:00+01:00"}'
    )
    scenario = load_scenario(tmp_path)
    assert (scenario.duration_s, scenario.bandwidth, scenario.start_s) == (1800, GIB, START)


@pytest.mark.parametrize(
    ("conditions", "place"),
    [
        ({}, "duration"),
        ({"duration": 0}, "duration"),
        ({"duration": True}, "duration"),
        ({"duration": 60, "bandwidth": 0}, "bandwidth"),
        ({"duration": 60, "format": 2}, "format"),
        ({"duration": 60, "failing": ["vm:9"]}, "failing"),
        ({"duration": 60, "bandwith": 1}, "bandwith"),
    ],
)
def test_bad_conditions_are_refused(tmp_path, conditions, place):
    (save(bursty(hours=1), tmp_path) / "scenario.json").write_text(json.dumps(conditions))
    with pytest.raises(InputError, match=rf"scenario\.json: .*{place}"):
        load_scenario(tmp_path)


def test_a_scenario_is_a_folder_with_one_trace(tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        load_scenario(tmp_path / "absent")
    with pytest.raises(InputError, match="has neither"):
        load_scenario(tmp_path)
    (save(bursty(hours=1), tmp_path) / "trace.csv.gz").touch()
    with pytest.raises(InputError, match="has both"):
        load_scenario(tmp_path)
