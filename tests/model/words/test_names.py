import pytest

from crsd.model.cluster import Guest
from crsd.model.words.names import Names
from crsd.model.words.text import show_guest

NAMED = {"vm:1": "db", "vm:10": "vm:1 `x`", "ct:2": "dns", "vm:3": "", "vm:web": "web"}
NAMES = Names({sid: Guest(sid, "a", name=name) for sid, name in NAMED.items()})


def test_a_name_follows_the_sid_unless_it_says_nothing_new():
    assert show_guest("vm:1", "db") == "vm:1 (db)"
    assert show_guest("vm:1", "") == "vm:1"
    assert show_guest("vm:web", "web") == "vm:web"
    assert show_guest("vm:1", "a\x1b[2J\nb") == r"vm:1 (a\x1b[2J\nb)"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("b has vm:1, ct:2.", "b has vm:1 (db), ct:2 (dns)."),
        ("makes room for vm:1: drains a", "makes room for vm:1 (db): drains a"),
        ("vm:10 and vm:1", "vm:10 (vm:1 `x`) and vm:1 (db)"),
        ("vm:3, vm:web and vm:99", "vm:3, vm:web and vm:99"),
        ("vm:1 waits for `crsd retry vm:1`", "vm:1 (db) waits for `crsd retry vm:1`"),
        ("""set guests."vm:1".automation; did you mean 'ct:2'?""", None),
        ("the storage kvm:1", None),
    ],
)
def test_a_sentence_gains_names_once_and_keeps_what_is_to_be_copied(text, named):
    assert NAMES.sentence(text) == (named or text)
    assert NAMES.sentence(NAMES.sentence(text)) == (named or text)
