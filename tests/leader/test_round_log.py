from crsd.actions import Outbox
from crsd.leader.round_log import RoundLog
from crsd.model.moves import Move, Work
from crsd.scheduler.state.leader_state import Decision


def test_wavering_advice_is_logged_once_for_as_long_as_there_is_any():
    out = Outbox("leader-a")
    round_log = RoundLog(out)
    for sids in ("1", "2", "1", "2", "", "1"):
        advice = tuple(Move(f"vm:{sid}", "a", "b", Work.EVENNESS, "evens out") for sid in sids)
        round_log.on_round(Decision(advice=advice), {}, moving=False)
    assert [line.fields["sid"] for line in out.take()] == ["vm:1", "vm:2", "vm:1"]
