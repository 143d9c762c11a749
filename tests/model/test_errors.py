import pytest

from crsd.model.errors import InputError, nearest, suggest, suggest_or_list
from crsd.model.words.lookup import require_node

KNOWN = ["vm:100", "vm:web", "ct:200", "pve1", "cooldown", "crsd-never"]


@pytest.mark.parametrize(
    ("word", "meant"),
    [("VM:100 ", "vm:100"), ("200", "ct:200"), ("pve1.example.org", "pve1"), ("cool_down", "cooldown")],
)
def test_a_near_name_is_offered(word, meant):
    assert suggest(word, KNOWN) == f"; did you mean {meant!r}?"


@pytest.mark.parametrize("word", ["", "banana", "vm:999", "vm:mail", "crsd-backup"])
def test_a_far_name_is_not(word):
    assert suggest(word, KNOWN) == nearest(word, [*KNOWN, *(f"vm:{n}" for n in range(10000, 10500))]) == ""


def test_few_names_are_listed_in_its_place():
    assert suggest_or_list("banana", ["b", "a"]) == "; choose from a, b"
    assert suggest_or_list("banana", [f"pve{n}" for n in range(20)]) == ""


def test_two_nodes_in_one_argument_are_named_as_such():
    with pytest.raises(InputError, match="each node as an argument of its own"):
        require_node("a,b", ["a", "b"])
