from crsd.control.actions import Outbox
from crsd.control.commentary import Commentary
from crsd.model.moves import Move, Work
from crsd.scheduler.standing import Round


def test_wavering_advice_is_logged_once_for_as_long_as_there_is_any():
    out = Outbox("leader-a")
    commentary = Commentary(out)
    for sids in ("1", "2", "1", "2", "", "1"):
        advice = tuple(Move(f"vm:{sid}", "a", "b", Work.EVENNESS, "evens out") for sid in sids)
        commentary.on_round(Round(advice=advice), {}, moving=False)
    assert [note.fields["sid"] for note in out.take()] == ["vm:1", "vm:2", "vm:1"]
