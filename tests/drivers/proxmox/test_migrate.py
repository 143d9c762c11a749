"""Migrations against the fake, trap by trap."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from crsd.drivers.base import DriverError
from crsd.model.hypervisor import MigrationSpec, Outcome
from crsd.model.moves import Reason
from tests.drivers.proxmox.helpers import affinity, both_versions, guests_of, informed, node_affinity
from tests.support import wait_for

POST = "POST .*/migrate"


def order(sid="vm:100", target="pve2", state="running"):
    return MigrationSpec("m1", sid, target, state, time.time())


@pytest.fixture
def pool(fake):
    with ThreadPoolExecutor() as executor:
        yield executor
        fake.workers.stop()


def real_task(fake):
    def running():
        return [task for task in fake.workers.tasks if task.type != "hamigrate" and task.log]

    return wait_for(running, "the migration task")[0]


@both_versions
@pytest.mark.parametrize(
    ("sid", "state", "form"),
    [("vm:100", "running", {"online": "1"}), ("ct:100", "running", {"restart": "1"}), ("vm:100", "stopped", {})],
)
def test_a_guest_arrives_in_its_former_state(fake, connect, version, sid, state, form):
    guest = fake.add(sid, "pve1", status=state)
    assert connect(migration={"bandwidth": "100MiB"}).migrate(order(sid, state=state)) == Outcome("succeeded")
    assert (guest.node, guest.status, guest.config.get("lock")) == ("pve2", state, None)
    conntrack = {"with-conntrack-state": "1"} if version == "9.2" and "online" in form else {}
    assert fake.posts() == [
        (f"/nodes/pve1/{guest.kind}/100/migrate", {"target": "pve2", "bwlimit": "102400"} | form | conntrack)
    ]


def test_a_target_of_version_8_is_not_sent_connection_state(fake, connect):
    fake.add("vm:100", "pve1")
    fake.nodes["pve2"].release = 8
    assert connect().migrate(order()).result == "succeeded"
    assert fake.posts()[0][1] == {"target": "pve2", "online": "1"}


def test_a_paused_vm_arrives_paused(fake, connect):
    fake.add("vm:100", "pve1", status="paused")
    assert connect().migrate(order()) == Outcome("succeeded")


@pytest.mark.parametrize("ha", [None, {}], ids=["plain", "ha"])
@pytest.mark.parametrize(
    ("sid", "story", "result", "detail"),
    [
        ("vm:100", "warnings", "succeeded", ""),
        ("vm:100", "cleanup-fails", "succeeded", "tunnel replied 'ERR: resume failed'"),
        ("vm:100", "false-ok", "failed", "the task reported success, but vm:100 is still on pve1"),
        ("vm:100", "aborts", "failed", "online migrate failure - not enough memory"),
        ("ct:100", "lock-timeout", "failed", "can't lock file '/run/lock/storage' - got timeout"),
        (
            "vm:100",
            "not-resumed",
            "failed",
            "vm:100 is paused on pve2; tunnel replied 'ERR: resume failed'; "
            "it is halted (paused): run `qm resume 100` on pve2",
        ),
        (
            "vm:100",
            "dies",
            "failed",
            "the task died without a verdict; it is still locked: run `qm unlock 100` on pve1",
        ),
        (
            "ct:100",
            "left-stopped",
            "failed",
            "ct:100 is stopped on pve2: run `pct start 100` there; bridge 'vmbr0' does not exist",
        ),
    ],
)
def test_the_outcome_comes_from_where_the_guest_is(fake, connect, ha, sid, story, result, detail):
    fake.add(sid, "pve1", ha=ha).script = [story]
    assert connect(patience="1s").migrate(order(sid)) == Outcome(result, detail)


def test_a_second_attempt_is_not_judged_by_the_first_task(fake, connect):
    fake.add("vm:100", "pve1", ha={}).script = ["aborts"]
    driver = connect()
    assert [driver.migrate(order()).result for _ in range(2)] == ["failed", "succeeded"]


def test_the_outcome_waits_for_stats_from_after_the_move(fake, connect, pool):
    fake.add("vm:100", "pve1")
    source, target = connect(), connect("pve2")
    fake.stats_run = False
    published = int(time.time())
    wait_for(lambda: int(time.time()) > published)
    outcome = pool.submit(source.migrate, order())
    wait_for(lambda: real_task(fake).verdict)
    time.sleep(0.3)
    assert not outcome.done()
    fake.stats_run = True
    assert outcome.result().result == "succeeded"
    # The fake writes one node's files after another's.
    with fake.lock:
        mem = fake.node_use(fake.nodes["pve2"])[1]
    assert target.sample().node.mem == mem


@both_versions
def test_a_queued_ha_request_is_no_success(fake, connect, pool):
    guest = fake.add("vm:100", "pve1", ha={})
    fake.workers.ha_runs.clear()
    driver = connect(patience="0.2s")
    outcome = pool.submit(driver.migrate, order())
    wait_for(lambda: fake.ha_commands)
    time.sleep(0.5)
    assert [task.verdict for task in fake.workers.tasks] == ["OK"]
    assert not outcome.done()
    assert guests_of(informed(driver))["vm:100"].lock == "migrate"
    fake.workers.ha_runs.set()
    assert outcome.result() == Outcome("succeeded")
    assert (guest.node, guest.ha_state) == ("pve2", "started")
    assert [(task.type, task.user) for task in fake.workers.tasks][1] == ("qmigrate", "root@pam")


def test_while_ha_ignores_its_guests_they_move_directly_and_only_in_a_drain(fake, connect):
    fake.add("vm:100", "pve1", ha={})
    fake.add("vm:101", "pve1")
    fake.disarm = "ignore"
    driver = connect()
    assert [(guest.automation, guest.blockers) for guest in informed(driver).guests] == [
        ("drain-only", ()),
        ("auto", ()),
    ]
    assert [found.detail for found in driver.diagnose() if found.check == "Proxmox HA"] == [
        "HA is disarmed in ignore mode, so only a drain moves its guests"
    ]
    assert driver.migrate(order()) == Outcome("succeeded")
    assert [task.type for task in fake.workers.tasks] == ["qmigrate"]


def test_a_move_that_ha_finishes_while_it_is_being_disarmed_is_awaited(fake, connect, pool):
    fake.add("vm:100", "pve1", ha={})
    fake.workers.ha_runs.clear()
    outcome = pool.submit(connect(patience="0.2s").migrate, order())
    wait_for(lambda: fake.ha_commands)
    with fake.changing():
        fake.disarm, fake.disarm_state = "ignore", "disarming"
    time.sleep(0.5)
    assert not outcome.done()
    fake.workers.ha_runs.set()
    assert outcome.result() == Outcome("succeeded")


def test_a_partner_that_goes_elsewhere_is_no_obstacle(fake, connect):
    fake.add("vm:100", "pve1")
    with_moving_partner("negative", "pve3", "pve1")(fake)
    assert connect().migrate(order()) == Outcome("succeeded")


def test_a_command_that_ha_drops_fails(fake, connect):
    fake.add("vm:100", "pve1", ha={}).script = ["ha-drops"]
    outcome = connect(patience="0.5s").migrate(order())
    assert outcome.result == "failed"
    assert "HA started no migration" in outcome.detail


def test_a_command_that_ha_still_holds_at_the_time_limit_is_unknown(fake, connect):
    fake.add("vm:100", "pve1", ha={})
    fake.workers.ha_runs.clear()
    assert connect(patience="0.2s", migration={"timeout": "0.2s"}).migrate(order()).result == "unknown"


def test_a_request_that_ha_refuses_carries_its_words(fake, connect):
    fake.add("vm:100", "pve1", ha={})
    fake.add("vm:101", "pve2", ha={})
    fake.trap(POST, before=lambda: fake.rules.append(affinity("late", "negative", "vm:100", "vm:101")))
    outcome = connect().migrate(order())
    assert outcome.result == "failed"
    assert outcome.detail.startswith("HA refused: cannot migrate resource 'vm:100' to node 'pve2'")


def test_ha_takes_a_positive_rule_along(fake, connect):
    for sid in ("vm:100", "vm:101"):
        fake.add(sid, "pve1", ha={})
    fake.rules = [affinity("pair", "positive", "vm:100", "vm:101")]
    driver = connect()
    assert driver.migrate(order()).result == "succeeded"
    assert driver.migrate(order("vm:101")).reason is Reason.ABSENT
    assert sorted(fake.workers.moved) == [("vm:100", "pve1", "pve2"), ("vm:101", "pve1", "pve2")]


@pytest.mark.parametrize(("status", "reason"), [(596, "Connection timed out"), (0, ""), (502, "Bad Gateway")])
@pytest.mark.parametrize(("ran", "result"), [(True, "succeeded"), (False, "failed")])
def test_a_request_without_a_verdict_may_have_run_and_is_never_repeated(fake, connect, status, reason, ran, result):
    fake.add("vm:100", "pve1")
    fake.trap(POST, status, reason, runs=ran)
    outcome = connect(patience="0.4s").migrate(order())
    assert (outcome.result, len(fake.posts())) == (result, 1)
    assert ran or outcome.detail.startswith("no migration started after this: POST /nodes/pve1/qemu/100/migrate")


@both_versions
@pytest.mark.parametrize("sid", ["vm:100", "ct:100"])
def test_a_backup_that_begins_after_the_check_costs_no_attempt(fake, connect, sid):
    fake.add(sid, "pve1")
    fake.trap(POST, before=lambda: fake.configure(sid, lock="backup"))
    outcome = connect().migrate(order(sid))
    assert (outcome.result, outcome.reason) == ("refused", Reason.LOCKED)
    assert "is locked (backup)" in outcome.detail


def with_partner(sign, node, **config):
    def change(fake):
        fake.guests["vm:100"].ha = {}
        fake.add("vm:101", node, ha={}, **config)
        fake.rules = [affinity("rule", sign, "vm:100", "vm:101")]

    return change


def with_preferred_node(fake):
    fake.guests["vm:100"].ha = {}
    fake.rules = [node_affinity("home", "pve1", "vm:100")]


def with_moving_partner(sign, node, target):
    def change(fake):
        with_partner(sign, node)(fake)
        fake.guests["vm:101"].ha_state, fake.guests["vm:101"].ha_target = "migrate", target

    return change


def under_ha(**state):
    def change(fake):
        fake.guests["vm:100"].ha = {}
        vars(fake).update(state)

    return change


def setting(path, value):
    def change(fake):
        kind, name, attribute = path.split("/")
        setattr(getattr(fake, kind)[name], attribute, value)

    return change


BLOCKING = {"not_allowed_nodes": {"pve2": {"blocking-ha-resources": [{"sid": "vm:100", "cause": "node-affinity"}]}}}
CHANGES = [
    (lambda fake: fake.configure("vm:100", lock="backup"), Reason.LOCKED, "locked (backup)"),
    (lambda fake: fake.configure("vm:100", lock="migrate"), Reason.MIGRATING, "locked (migrate)"),
    (lambda fake: fake.configure("vm:100", hostpci0="0000:01:00"), Reason.BLOCKED, "hostpci0"),
    (lambda fake: fake.configure("vm:100", scsi1="local-lvm:vm-100-disk-1"), Reason.BLOCKED, "local_disks is off"),
    (lambda fake: setattr(fake, "quorate", False), Reason.NODE_UNAVAILABLE, "no quorum"),
    (lambda fake: fake.privileges.remove("VM.Migrate"), Reason.HYPERVISOR, "the token lacks a privilege"),
    (lambda fake: fake.guests.clear(), Reason.ABSENT, "not on pve1"),
    (setting("guests/vm:100/status", "stopped"), Reason.UNKNOWN_STATE, "is stopped now"),
    (setting("guests/vm:100/preconditions", BLOCKING), Reason.RULE, "HA keeps vm:100 off pve2"),
    (setting("guests/vm:100/preconditions", {"dependent-ha-resources": ["vm:7"]}), Reason.RULE, "also move vm:7"),
    (setting("nodes/pve2/online", False), Reason.NODE_UNAVAILABLE, "not another online node"),
    (setting("nodes/pve2/ha_state", "maintenance"), Reason.NODE_UNAVAILABLE, "in maintenance"),
    (setting("nodes/pve2/bridges", ("vmbr1",)), Reason.NOT_ALLOWED, "lacks the network vmbr0"),
    (setting("nodes/pve2/storages", {}), Reason.NOT_ALLOWED, "lacks the storage ceph"),
    (with_preferred_node, Reason.NOT_ALLOWED, "failback"),
    (with_partner("negative", "pve2"), Reason.RULE, "apart from vm:101"),
    (with_partner("positive", "pve1", scsi0="local-lvm:vm-101-disk-0"), Reason.RULE, "HA would take vm:101 along"),
    (with_moving_partner("negative", "pve3", "pve2"), Reason.RULE, "vm:101, which is going to pve2"),
    (with_moving_partner("positive", "pve1", "pve3"), Reason.MIGRATING, "is moving it already"),
    (setting("guests/vm:100/status", "io-error"), Reason.BLOCKED, "the run state io-error"),
    (under_ha(other_commands="stop vm:100 60\n"), Reason.BLOCKED, "the HA state request_stop"),
    (under_ha(other_commands="enable-node-maintenance pve2\n"), Reason.NODE_UNAVAILABLE, "pve2 is in maintenance"),
    (under_ha(disarm="freeze"), Reason.BLOCKED, "HA, which is disarmed"),
    (under_ha(disarm="ignore", disarm_state="disarming"), Reason.BLOCKED, "being armed or disarmed"),
    (under_ha(disarm="ignore", other_commands="arm-ha\n"), Reason.BLOCKED, "being armed"),
]


@pytest.mark.parametrize(("change", "reason", "detail"), CHANGES, ids=[detail for _, _, detail in CHANGES])
def test_facts_are_checked_again_just_before_a_migration(fake, connect, change, reason, detail):
    fake.add("vm:100", "pve1")
    driver = connect()
    assert informed(driver).guests[0].blockers == ()
    with fake.changing():
        change(fake)
    outcome = driver.migrate(order())
    assert (outcome.result, outcome.reason, fake.posts()) == ("refused", reason, [])
    assert detail in outcome.detail


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda fake: fake.trap("GET /nodes/pve2/", 595, "No route to host"), Reason.NODE_UNAVAILABLE),
        (lambda fake: fake.trap("GET", 0), Reason.NO_ANSWER),
        (lambda fake: fake.trap("GET", 401, "invalid token value!"), Reason.NO_ANSWER),
        (lambda fake: fake.trap(POST, 500, "unable to create output file - No space left on device"), Reason.STORAGE),
        (setting("nodes/pve2/storages", {"local-lvm": 1}), Reason.STORAGE),
        (setting("guests/vm:100/script", ["unreachable"]), Reason.NODE_UNAVAILABLE),
    ],
)
def test_a_refusal_that_is_not_the_guests_doing_says_so(fake, connect, change, reason):
    fake.add("vm:100", "pve1", scsi0="local-lvm:vm-100-disk-0,size=8G")
    change(fake)
    outcome = connect(migration={"local_disks": True}).migrate(order())
    assert (outcome.result, outcome.reason) == ("refused", reason)


@pytest.mark.parametrize(("sid", "target"), [("vm:../../access", "pve2"), ("vm:100", "pve2/../x"), ("vm:100", "pve1")])
def test_names_that_the_cluster_does_not_know_reach_no_request(fake, connect, sid, target):
    fake.add("vm:100", "pve1")
    assert connect().migrate(order(sid, target)).result == "refused"
    assert fake.requests == []


def test_someone_elses_migration_is_seen_before_it_has_taken_its_lock(fake, connect):
    guest = fake.add("vm:100", "pve1")
    guest.script = ["hangs"]
    fake.workers.migrate(guest, "pve3", "root@pam")
    real_task(fake)
    fake.configure("vm:100", lock=None)
    assert connect().migrate(order()).reason is Reason.MIGRATING


@both_versions
def test_local_disks_go_along_when_allowed(fake, connect):
    fake.add("vm:100", "pve1", scsi0="local-lvm:vm-100-disk-0,size=8G")
    assert connect(migration={"local_disks": True}).migrate(order()).result == "succeeded"
    assert fake.posts()[0][1]["with-local-disks"] == "1"


def test_a_migration_is_cancelled_at_the_time_limit(fake, connect):
    guest = fake.add("vm:100", "pve1")
    guest.script = ["hangs"]
    outcome = connect(migration={"timeout": "0.3s"}).migrate(order())
    assert outcome == Outcome(
        "failed", "cancelled at the time limit of 0.3s (agent.migration.timeout); interrupted by signal"
    )
    assert (guest.node, guest.status) == ("pve1", "running")


@pytest.mark.parametrize(("sid", "ha", "deletes"), [("vm:100", {}, 1), ("ct:100", None, 0)])
def test_what_cannot_be_cancelled_safely_is_followed_to_its_end(fake, connect, pool, sid, ha, deletes):
    fake.add(sid, "pve1", ha=ha).script = ["hangs"]
    outcome = pool.submit(connect(patience="1s", migration={"timeout": "0.05s"}).migrate, order(sid))
    task = real_task(fake)
    wait_for(lambda: sum(path.endswith(f"{task.upid}/status") for _, path, _ in fake.requests) > 8)
    task.release.set()
    assert outcome.result().result == "succeeded"
    assert sum(method == "DELETE" for method, _, _ in fake.requests) == deletes


def test_the_task_of_ha_is_cancelled_at_the_time_limit_if_the_token_may(fake, connect):
    fake.add("vm:100", "pve1", ha={}).script = ["hangs"]
    fake.privileges.add("Sys.Modify")
    assert connect(migration={"timeout": "0.3s"}).migrate(order()).detail.startswith("cancelled at the time limit")


@pytest.mark.parametrize("ha", [None, {}], ids=["plain", "ha"])
def test_recovery_never_cancels_someone_elses_later_migration(fake, connect, pool, ha):
    guest, migration = fake.add("vm:100", "pve1", ha=ha), order()
    guest.script = ["aborts", "hangs"]
    fake.privileges.add("Sys.Modify")
    assert connect().migrate(migration).result == "failed"
    with fake.changing():
        fake.workers.migrate(guest, "pve3", "root@pam")
    (task,) = wait_for(lambda: [task for task in fake.workers.tasks if task.log and not task.verdict])
    outcome = pool.submit(connect(migration={"timeout": "0.05s"}).recover, migration)
    wait_for(lambda: task.cancelled or sum(path.endswith(f"{task.upid}/status") for _, path, _ in fake.requests) > 3)
    task.release.set()
    assert (outcome.result(), task.cancelled) == (Outcome("failed", "vm:100 has gone to pve3 instead"), False)


@pytest.mark.parametrize("sid", ["vm:100", "ct:100"])
def test_the_lock_of_the_next_migration_is_not_taken_for_a_leftover(fake, connect, sid):
    guest = fake.add(sid, "pve1")
    guest.script = ["ok", "hangs"]

    def move_on():
        fake.workers.migrate(guest, "pve3", "root@pam")
        wait_for(lambda: "lock" in guest.config)

    fake.trap("GET /nodes/pve2/.*/status/current", before=move_on, times=1)
    assert connect().migrate(order(sid)) == Outcome("succeeded")


def test_a_status_without_a_state_is_not_taken_for_stopped(fake, connect):
    fake.add("vm:100", "pve1")
    fake.trap("GET .*/status/current", 200, "OK", body=b'{"data":null}')
    outcome = connect().migrate(order(state="stopped"))
    assert (outcome.result, fake.posts()) == ("refused", [])
    assert "names no state" in outcome.detail


def test_a_short_outage_of_the_api_is_waited_out(fake, connect):
    fake.add("vm:100", "pve1")
    fake.trap("GET .*/tasks/.*/status", 595, "Connection refused", times=3)
    assert connect().migrate(order()) == Outcome("succeeded")


def test_without_quorum_there_is_no_outcome_until_it_returns(fake, connect, pool):
    fake.add("vm:100", "pve1").script = ["hangs"]
    driver, migration = connect(patience="0.3s"), order()
    outcome = pool.submit(driver.migrate, migration)
    task = real_task(fake)
    with fake.changing():
        fake.quorate = False
    task.release.set()
    assert "no quorum" in str(outcome.exception())
    with pytest.raises(DriverError, match="no quorum"):
        driver.recover(migration)
    with fake.changing():
        fake.quorate = True
    assert driver.recover(migration) == Outcome("succeeded")


@pytest.mark.parametrize("ha", [None, {}], ids=["plain", "ha"])
def test_a_new_agent_waits_for_the_migration_of_the_old_one(fake, connect, pool, ha):
    fake.add("vm:100", "pve1", ha=ha).script = ["hangs"]
    old, migration = connect(), order()
    abandoned = pool.submit(old.migrate, migration)
    task = real_task(fake)
    old.close()
    assert isinstance(abandoned.exception(), DriverError)
    outcome = pool.submit(connect().recover, migration)
    time.sleep(0.2)
    assert not outcome.done()
    task.release.set()
    assert (outcome.result(), len(fake.posts()), task.cancelled) == (Outcome("succeeded"), 1, False)


def test_a_guest_on_a_target_that_has_died_since_is_unknown(fake, connect):
    fake.add("vm:100", "pve1")
    migration = order()
    assert connect().migrate(migration).result == "succeeded"
    fake.nodes["pve2"].online = False
    outcome = connect(patience="0.2s", stale_after="0.3s").recover(migration)
    assert outcome == Outcome("unknown", "vm:100 is on pve2, which is offline")


def test_recovery_finds_the_cause_of_an_earlier_failure(fake, connect):
    fake.add("vm:100", "pve1").script = ["aborts"]
    migration = order()
    assert connect().migrate(migration) == connect().recover(migration)


def test_recovery_starts_nothing(fake, connect):
    fake.add("vm:100", "pve1")
    assert connect(patience="0.2s").recover(order()) == Outcome("refused", "no migration was started", Reason.NO_ANSWER)
    assert fake.posts() == []
