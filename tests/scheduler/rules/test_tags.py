import pytest

from crsd.model.moves import Reason
from crsd.scheduler.whole_plan import plan
from tests.scheduler.world import cluster, node, reasons, route, unbalanced_plan, vm


def tagged(number, on, *tags, **fields):
    return vm(number, on, tags=tags, **fields)


@pytest.mark.parametrize("tag", ["crsd-never", "CRSD-Never", "plb_ignore", "plb_ignore_db", "plb_ignoreme"])
def test_tags_that_keep_a_guest_in_place(tag):
    made = unbalanced_plan(cluster("ab", tagged(1, "a", "prod", tag)), drain=["a"])
    assert reasons(made.skipped) == {"vm:1": Reason.AUTOMATION}


def test_a_drain_only_tag_stops_all_but_drains():
    given = cluster("ab", tagged(1, "a", "crsd-drain-only"))
    assert reasons(plan(given).skipped) == {"vm:1": Reason.AUTOMATION}
    assert route(unbalanced_plan(given, drain=["a"]).moves) == "1>b"


@pytest.mark.parametrize(
    ("one", "other", "home", "moves"),
    [
        ("crsd-apart-dns", "crsd-apart-dns", "a", "1>b"),
        ("plb_anti_affinity_dns", "crsd-apart-DNS", "a", "1>b"),
        ("crsd-apart-dns", "crsd-apart-web", "a", ""),
        ("crsd-together-app", "plb_affinity_app", "b", "1>b"),
        ("crsd-together-app", "crsd-apart-app", "b", ""),
    ],
)
def test_guests_with_the_same_group_form_a_rule(one, other, home, moves):
    assert route(unbalanced_plan(cluster("ab", tagged(1, "a", one), tagged(2, home, other))).moves) == moves


def test_a_template_is_no_member_of_the_group_that_it_gives_its_clones():
    clones = [tagged(number, on, "crsd-apart-web") for number, on in ((1, "a"), (2, "b"))]
    made = unbalanced_plan(cluster("ab", *clones, tagged(9, "a", "crsd-apart-web", state="template")))
    assert (made.moves, made.warnings, made.complete) == ((), (), True)


def test_pins_add_up_and_match_a_node_in_any_letter_case():
    given = cluster(["a", "b", "PVE-3"], tagged(1, "a", "plb_pin_a", "crsd-pin-pve-3"))
    assert route(unbalanced_plan(given, drain=["a"]).moves) == "1>PVE-3"


@pytest.mark.parametrize("tags", [["crsd-pin-pve33"], ["crsd-pin-pve3", "plb_pin_pve33"]])
def test_a_pin_to_an_unknown_node_holds_the_guest_where_it_is(tags):
    given = cluster(["a", "pve3"], tagged(1, "a", *tags))
    assert unbalanced_plan(given).complete
    made = unbalanced_plan(given, drain=["a"])
    assert (made.moves, reasons(made.skipped)) == ((), {"vm:1": Reason.RULE})
    assert made.warnings[0].endswith("'pve33'; did you mean 'pve3'?")


def test_a_misspelt_tag_of_ours_is_warned_of_and_other_tags_are_not():
    (warning,) = unbalanced_plan(cluster("ab", tagged(1, "a", "crsd-nevr", "plbx", "backup"))).warnings
    assert warning.endswith("did you mean 'crsd-never'?")


def test_guests_with_the_same_pins_share_a_rule_and_so_one_warning():
    guests = [vm(number, "a", 40, tags=("plb_pin_b",)) for number in range(5)]
    made = unbalanced_plan(cluster([node("a", 400), "b"], *guests))
    assert (len(made.moves), len(made.skipped), len(made.warnings)) == (2, 3, 1)
