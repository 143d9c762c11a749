"""`crsd capacity` as users run it."""

import json

import pytest

from crsd.files.cluster_file import dump_cluster
from crsd.model.errors import InputError
from tests.cli.test_planning import run
from tests.replay.made import bursty, save
from tests.scheduler.world import cluster, node, vm

TIGHT = cluster("ab", vm(1, "a", 50, name="[red]db"), vm(2, "b", 45), vm(3, "b", blockers=("hostpci0",)))


@pytest.fixture
def capacity(tmp_path):
    def ask(given, *arguments, config=""):
        (tmp_path / "cluster.json").write_text(json.dumps(dump_cluster(given)))
        (tmp_path / "crsd.toml").write_text(config)
        return run("capacity", tmp_path / "cluster.json", "--config", tmp_path / "crsd.toml", *arguments).stdout

    return ask


def test_for_people(capacity):
    lines = [" ".join(line.split()) for line in capacity(TIGHT, "--maxcpu", 2, "--maxmem", "8GiB").splitlines()]
    assert "a no 1 50 GiB 44 GiB 2% 15.7" in lines
    assert "vm:1 ([red]db) on a: it needs 50 GiB, 6 GiB more than is left on b" in lines
    assert "vm:3 on b: it is tied to its node by hostpci0" in lines
    assert "10 fit, limited by memory" in lines
    assert lines[-1] == "Not survived: the loss of a, b."


def test_a_loss_that_leaves_guests_down_is_no_plain_yes(capacity):
    tied = vm(1, "a", blockers=("hostpci0",))
    assert "a all but 1 1 0 B" in " ".join(capacity(cluster("ab", tied)).split())
    for given in (cluster("a", tied), cluster([node("a"), node("b", state="offline")], tied)):
        assert json.loads(capacity(given, "--json"))["survives"] == {"a": False}


def test_json_follows_the_configuration(capacity):
    data = json.loads(capacity(TIGHT, "--maxmem", "1GiB", "--json", config='[limits]\nmemory_ceiling = "99%"'))
    assert data["survives"] == {"a": True, "b": True}
    assert (data["fits"], data["fits_with_failover"], data["limited_by"]) == (102, 3, "memory")
    assert json.loads(capacity(TIGHT, "--json"))["fits"] is None


def test_a_saved_week_gives_the_peak(tmp_path):
    (tmp_path / "crsd.toml").touch()
    done = run("capacity", save(bursty(hours=6), tmp_path / "week"), "--config", tmp_path / "crsd.toml")
    assert "CPU is at the peak of 6h" in done.stdout
    # This cluster file has no stats, and at their configured size the guests would not fit.
    assert "The loss of any one node is survived." in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("--maxcpu", 2), "add --maxmem"), (("--maxmem", "0GiB"), "above 0"), (("--maxmem", "much"), "--maxmem")],
)
def test_a_wrong_size_is_refused(capacity, arguments, message):
    with pytest.raises(InputError, match=message):
        capacity(TIGHT, *arguments)


@pytest.mark.filterwarnings("error")
def test_a_guest_of_next_to_no_cpu_is_counted_by_its_memory(capacity):
    tiny, small = (json.loads(capacity(TIGHT, "--maxmem", "1GiB", "--maxcpu", n, "--json")) for n in ("1e-320", "1e-6"))
    assert {**tiny, "maxcpu": 0} == {**small, "maxcpu": 0}
