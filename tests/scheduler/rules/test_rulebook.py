import pytest

from crsd.model.moves import Reason
from crsd.scheduler.state.index import ClusterIndex
from tests.scheduler.world import cluster, reasons, route, rule, unbalanced_plan, vm
from tests.support import settings


def book(given, **tables):
    return ClusterIndex(given, settings(**tables)).rulebook


def test_overlapping_together_rules_merge_across_file_configuration_and_tags():
    guests = [vm(1, "a"), vm(2, "a"), vm(3, "a", tags=("crsd-together-x",)), vm(4, "a", tags=("plb_affinity_x",))]
    given = cluster("ab", *guests, vm(5, "a"), rule("together", 1, 2))
    merged = book(given, rules=[{"type": "together", "guests": ["vm:2", "vm:3"]}])
    assert [stated.guests for stated in merged.rules] == [("vm:1", "vm:2", "vm:3", "vm:4")]
    assert "vm:5" not in merged.bundles


def test_a_soft_rule_does_not_join_strict_bundles():
    rules = [rule("together", 1, 2), rule("together", 2, 3, strict=False)]
    merged = book(cluster("ab", vm(1, "a"), vm(2, "a"), vm(3, "a"), *rules))
    assert (merged.bundles["vm:1"], merged.companions["vm:1"]) == (("vm:1", "vm:2"), ("vm:1", "vm:2", "vm:3"))


def test_an_absent_guest_is_a_warning_and_the_rest_of_its_rule_still_binds():
    made = unbalanced_plan(cluster("ab", vm(100, "a"), vm(205, "a"), rule("apart", 100, 205, 1000)))
    assert (route(made.moves), made.complete) == ("100>b", True)
    assert "unknown guest vm:1000; did you mean 'vm:100'?" in made.warnings[0]


def test_unknown_names_in_the_configuration_are_warned_of():
    warnings = book(cluster(["pve1"], vm(100, "pve1")), nodes={"pve-1": {}}, guests={"vm100": {}}).warnings
    assert [warning.rpartition("; ")[2] for warning in warnings] == ["did you mean 'vm:100'?", "did you mean 'pve1'?"]


def test_the_nearest_name_is_found_among_thousands():
    given = cluster("a", *(vm(number, "a") for number in range(3000)), rule("apart", 1, "vm2718"))
    assert book(given).warnings[0].endswith("did you mean 'vm:2718'?")


def test_warnings_are_bounded_and_contradictions_come_first():
    stale = [rule("apart", 1, number) for number in range(10, 160)]
    warnings = book(cluster("ab", vm(1, "a"), vm(2, "a"), *stale, rule("apart", 1, 2), rule("together", 1, 2))).warnings
    assert ("contradicts" in warnings[0], warnings[100:]) == (True, ["and 51 more about the rules"])


def test_a_guest_named_twice_does_not_keep_apart_from_itself():
    made = unbalanced_plan(cluster("ab", vm(1, "a"), rule("apart", 1, 1)))
    assert (made.moves, made.complete) == ((), True)


def test_a_rule_with_no_known_node_holds_its_guests():
    made = unbalanced_plan(cluster("ab", vm(1, "a"), rule("nodes", 1, nodes={"gone": 0})), drain=["a"])
    assert (made.moves, reasons(made.skipped)) == ((), {"vm:1": Reason.RULE})


def test_the_strictest_automation_level_counts():
    guests = [vm(1, "a", tags=("crsd-drain-only",)), vm(2, "a", automation="never"), vm(3, "a", tags=("crsd-never",))]
    levels = {"vm:1": "never", "vm:2": "drain-only", "vm:3": "auto"}
    tables = {sid: {"automation": level} for sid, level in levels.items()}
    made = unbalanced_plan(cluster("ab", *guests), drain=["a"], guests=tables)
    assert [entry.refusal.setting for entry in made.skipped] == [
        'guests."vm:1".automation',
        "automation",
        "tag crsd-never",
    ]


def test_a_rulebook_is_kept_until_something_that_it_rests_on_changes():
    first = ClusterIndex(cluster("ab", vm(1, "a"), vm(2, "a")), settings())
    assert ClusterIndex(cluster("ab", vm(1, "b", 9), vm(2, "a")), settings(), first).rulebook is first.rulebook
    for changed in (
        cluster("abc", vm(1, "a"), vm(2, "a")),
        cluster("ab", vm(1, "a")),
        cluster("ab", vm(1, "a", tags=("crsd-never",)), vm(2, "a")),
        cluster("ab", vm(1, "a"), vm(2, "a"), rule("apart", 1, 2)),
    ):
        assert ClusterIndex(changed, settings(), first).rulebook is not first.rulebook


def pin(number, *nodes):
    return rule("nodes", number, nodes=dict.fromkeys(nodes, 0))


@pytest.mark.parametrize(
    ("rules", "frozen"),
    [
        ([rule("together", 1, 2), rule("apart", 1, 2)], "12"),
        ([rule("together", 1, 2), rule("together", 2, 3), rule("apart", 1, 3, 4)], "123"),
        ([pin(1, "a"), pin(1, "b")], "1"),
        ([rule("together", 1, 2), pin(1, "a"), pin(2, "b", "c")], "12"),
        ([rule("apart", 1, 2, 3), pin(1, "a"), pin(2, "a")], "12"),
        ([rule("apart", 1, 2, 3), pin(1, "a", "b"), pin(2, "a"), pin(3, "b")], "123"),
        ([rule("apart", 1, 2, 3), pin(1, "a", "b"), pin(2, "a"), pin(3, "b", "c")], ""),
        ([rule("together", 1, 2), rule("apart", 1, 2, strict=False)], ""),
    ],
)
def test_a_contradiction_is_named_and_freezes_only_the_guests_that_it_concerns(rules, frozen):
    given = cluster("abc", *(vm(number, "a") for number in range(1, 6)), *rules)
    found = book(given)
    assert sorted(found.unsatisfiable) == [f"vm:{digit}" for digit in frozen]
    assert len(found.warnings) == bool(frozen)
    made = unbalanced_plan(given, drain=["a"])
    assert "vm:5" in {move.sid for move in made.moves}
    assert {sid for sid, why in reasons(made.skipped).items() if why is Reason.CONTRADICTION} == set(
        found.unsatisfiable
    )
