import pytest

from crsd.model.cluster import Guest
from crsd.model.errors import InputError
from crsd.model.words.lookup import require_guest

NAMES = {
    "vm:100": "web",
    "vm:101": "db01",
    "ct:102": "dns",
    "ct:103": "dns",
    "vm:104": "Mail",
    "vm:105": "mail",
    "vm:106": "101",
    "vm:107": "vm:100",
    "vm:108": "",
    "vm:build box": "build box",
}
GUESTS = {sid: Guest(sid, "a", name=name) for sid, name in NAMES.items()}


@pytest.mark.parametrize(
    ("word", "sid"),
    [
        ("vm:100", "vm:100"),
        ("VM:101", "vm:101"),
        ("102", "ct:102"),
        (" DB01 ", "vm:101"),
        ("Mail", "vm:104"),
        ("mail", "vm:105"),
        ("build box", "vm:build box"),
        ("ct:103 (dns)", "ct:103"),
    ],
)
def test_a_guest_is_found_by_sid_vmid_or_name(word, sid):
    assert require_guest(word, GUESTS).sid == sid


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("dns", "'dns' could mean ct:102 (dns), ct:103 (dns); give the sid, such as ct:102"),
        ("MAIL", "'MAIL' could mean vm:104 (Mail), vm:105 (mail); give the sid, such as vm:104"),
        ("101", "'101' could mean vm:101 (db01), vm:106 (101); give the sid, such as vm:101"),
        ("db1", "there is no guest 'db1'; did you mean 'db01'?"),
        ("vm:102", "there is no guest 'vm:102'; did you mean 'ct:102'?"),
        ("web,db01", "there is no guest 'web,db01'; give each guest as an argument of its own"),
        ("", "there is no guest ''"),
    ],
)
def test_anything_else_is_never_guessed(word, message):
    with pytest.raises(InputError) as raised:
        require_guest(word, GUESTS)
    assert str(raised.value) == message
