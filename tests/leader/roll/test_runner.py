"""A roll whose updates are run by the operator's own command."""

from dataclasses import replace

import pytest

from crsd.client.roll.runner import Runner
from crsd.model.errors import InputError
from tests.leader.rig import vm
from tests.leader.roll.night import Night


@pytest.fixture
def night():
    night = Night([vm(1, "a"), vm(2, "b")], balancer={"mode": "advise"})
    night.begin("ab", runner="first")
    return night


def poll(night, runner, took_s=0.1):
    report = night.ask("follow_roll", roll=runner.sign_of_life()).roll
    runner.begins(report, took_s)
    if news := runner.news(report):
        night.ask("end_update", roll=news)
    return report


def until_it_begins(night, runner):
    night.until(lambda: poll(night, runner) and runner.updating)
    assert night.on(runner.updating) == []
    return runner.updating


def test_only_the_runner_is_told_to_begin_and_not_by_a_late_answer(night):
    runner = Runner("first")
    night.until(lambda: poll(night, runner, took_s=6).may_begin)
    assert not runner.updating
    other = poll(night, Runner("other"))
    assert (other.claim, other.may_begin, other.progress.runs_command) == ("", False, True)
    assert not night.ask("end_update", roll={"runner": "other", "claim": night.roll.claim.id, "end": "done"}).changed
    assert (until_it_begins(night, runner), night.errands) == ("a", [])


def test_a_node_that_goes_down_just_after_the_command_gets_no_guest_until_it_is_back(night):
    runner = Runner("first")
    until_it_begins(night, runner)
    runner.ended("done")
    poll(night, runner)
    night.run(20)
    night.say("a", faults=("it is about to shut down",))
    night.run(300)
    assert (night.on("a"), night.roll.step) == ([], "returning")
    night.say("a", faults=())
    assert until_it_begins(night, runner) == "b"


def test_a_roll_whose_command_has_gone_stops_and_needs_another(night):
    assert "that runs its update is silent" in night.stop().progress.summary
    with pytest.raises(InputError, match="give --run again"):
        night.tell("resume_roll")
    night.tell("resume_roll", "second")
    assert until_it_begins(night, Runner("second")) == "a"


def test_a_second_command_waits_for_the_update_that_the_first_still_runs(night):
    first, second = Runner("first"), Runner("second")
    until_it_begins(night, first)
    night.tell("resume_roll", "second")
    for _ in range(30):
        night.run(10)
        assert poll(night, first).claim and not poll(night, second).claim
    first.ended("done")
    poll(night, first)
    assert until_it_begins(night, second) == "b"


def test_an_update_whose_command_was_killed_is_not_run_again(night):
    until_it_begins(night, Runner("first"))
    night.stop()
    night.tell("resume_roll", "second")
    assert (until_it_begins(night, Runner("second")), night.roll.nodes[0].update) == ("b", "unknown")


def test_a_claim_that_an_abort_finds_unused_is_given_back(night):
    runner = Runner("first")
    night.until(lambda: poll(night, runner, took_s=6).claim)
    night.tell("abort_roll")
    night.until(lambda: poll(night, runner).progress.state == "aborted")
    assert (runner.updating, night.roll.node.update, night.places()) == ("", "", night.home)


def test_a_resume_before_the_roll_has_stopped_is_no_word_that_the_update_is_over(night):
    until_it_begins(night, Runner("first"))
    night.tell("resume_roll", "second")
    assert "make sure that its update has ended" in night.stop().progress.fix
    assert night.on("a") == []


def test_a_name_that_a_command_could_misread_is_not_given_to_it(night):
    night.until(lambda: poll(night, Runner("first"), took_s=6).may_begin)
    report = poll(night, Runner("first"), took_s=6)

    def begins(name):
        return Runner("first").begins(replace(report, progress=replace(report.progress, node=name), may_begin=True), 0)

    assert begins("pve-1.example.org") and not any(map(begins, ["-v", "a b", "a;b", "a\n", "a\0", ""]))
