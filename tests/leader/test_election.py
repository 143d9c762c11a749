import random

from crsd.actions import AskEtcd, EtcdGrant, Save
from crsd.leader.candidate import Leader
from crsd.protocol.ledger import Lease, Ledger
from crsd.protocol.topics import Envelope
from crsd.scheduler.state.history import History
from tests.support import settings


def candidate(**leader):
    return Leader(settings(node="a", leader=leader), Ledger(), History(), random.Random(0), 0)


def test_a_candidate_that_reaches_etcd_but_no_broker_writes_no_ledger():
    leader, actions, terms = candidate(election="etcd"), [], 0
    for now_s in range(120):
        for action in leader.tick(now_s, now_s):
            actions += leader.etcd_answered(action, EtcdGrant(1, 2), now_s) if isinstance(action, AskEtcd) else [action]
        terms += leader.term_state(now_s) is not None
    assert terms and not any(isinstance(action, Save) for action in actions)


def test_the_highest_epoch_that_a_message_can_hold_does_not_stop_a_candidate_from_claiming():
    leader = candidate()
    leader.receive(Envelope("leader-b", Lease(epoch=2**53, boot="b", seq=1)), 0, 0)
    assert any(isinstance(action, Envelope) and isinstance(action.message, Lease) for action in leader.tick(30, 30))
