"""Work for an asker who has gone is dropped, and for no one else."""

import pytest

from crsd.actions import DropJob, Job
from crsd.client.request import PendingRequest
from crsd.leader.requests.server import GONE_AFTER_S, LONGEST_QUESTION_S
from crsd.protocol.operator import Request
from crsd.protocol.topics import Envelope
from tests.leader.rig import Rig, vm


class SlowRig(Rig):
    """No question ends until `answer` is called."""

    def __init__(self, **more):
        self.questions, self.dropped = [], []
        super().__init__([vm(1, "a")], **more)
        self.ready()

    def _perform(self, name, actions):
        held = [action for action in actions if isinstance(action, Job) and action.read_only]
        self.questions += [(name, job) for job in held]
        self.dropped += [action.job for action in actions if isinstance(action, DropJob)]
        super()._perform(name, [action for action in actions if action not in held])

    def answer(self):
        name, job = self.questions[-1]
        self._perform(name, self.machines[name].job_done(job, job.run(), self.now))
        self.run(self.step_s)
        return self.replies[-1]

    def wait(self, call, seconds):
        for _ in range(seconds):
            if request := call.due(self.now):
                self.send(Envelope("operator-ann", request))
            while self.replies:
                assert call.receive(self.replies.popleft(), self.now) is None
            self.run(1)


def test_a_question_is_worked_on_for_as_long_as_its_asker_waits():
    rig = SlowRig()
    rig.wait(PendingRequest(Request(id="s-1", verb="plan"), 15, 60, rig.now), 120)
    assert (len(rig.questions), rig.dropped) == (1, [])
    rig.run(GONE_AFTER_S)
    assert rig.dropped == [rig.questions[0][1]]


def test_an_asker_who_was_held_up_gets_the_answer():
    rig = SlowRig()
    call = PendingRequest(Request(id="s-1", verb="plan"), 15, 60, rig.now)
    rig.wait(call, 3)
    rig.run(GONE_AFTER_S + 1)
    rig.wait(call, 3)
    assert (len(rig.questions), len(rig.dropped)) == (2, 1)
    assert call.receive(rig.answer(), rig.now).plan


@pytest.mark.parametrize(("seconds", "state"), [(600, "done"), (LONGEST_QUESTION_S + 10, "failed")])
def test_the_first_release_is_answered_without_a_sign_of_life(seconds, state):
    rig = SlowRig(step_s=5.0)
    rig.send(Envelope("operator-ann", Request(id="s-1", verb="plan")))
    rig.run(seconds)
    assert rig.answer().state == state
    assert bool(rig.dropped) == (state == "failed")
