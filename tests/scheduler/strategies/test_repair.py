from crsd.model.moves import Reason, Work
from tests.scheduler.world import Judge, ballast, cluster, node, reasons, route, rule, unbalanced_plan, vm


def mended(given):
    made = unbalanced_plan(given)
    judge = Judge(given)
    assert judge.mended(judge.check(made.moves)) == made.complete
    return made


def test_the_cheapest_guest_leaves():
    given = cluster("ab", vm(1, "a", 30), vm(2, "a", 2), rule("apart", 1, 2))
    assert route(mended(given).moves) == "2>b"


def test_a_vm_leaves_before_a_container_is_restarted():
    given = cluster("ab", vm("ct:1", "a", 1), vm(2, "a", 30), rule("apart", "ct:1", 2))
    assert route(unbalanced_plan(given, limits={"move_containers": True}).moves) == "2>b"


def test_the_few_join_the_many():
    given = cluster("ab", vm(1, "a", 9), vm(2, "b"), vm(3, "b"), rule("together", 1, 2, 3))
    assert route(mended(given).moves) == "1>b"


def test_a_bundle_meets_on_a_third_node_if_neither_has_room():
    given = cluster("abc", vm(1, "a", 20), vm(2, "b", 20), ballast("a", 60), ballast("b", 60), rule("together", 1, 2))
    assert route(mended(given).moves) == "1>c 2>c"


def test_partners_swap_by_way_of_a_third_node():
    rules = [rule("apart", 1, 2), rule("nodes", 1, nodes={"b": 0}), rule("nodes", 2, nodes={"a": 0})]
    made = mended(cluster("abc", vm(1, "a"), vm(2, "b"), *rules))
    assert (made.complete, len(made.moves)) == (True, 3)


def test_room_is_made_for_a_repair():
    given = cluster("ab", vm(1, "a", 30), vm(2, "b", 20), ballast("b", 55), rule("nodes", 1, nodes={"b": 0}))
    made = mended(given)
    assert (route(made.moves), {move.work for move in made.moves}) == ("2>a 1>b", {Work.REPAIR})


def test_a_guest_is_not_evicted_to_make_room_for_its_own_bundle():
    rules = [rule("together", 1, 2), rule("apart", 1, 2, strict=False)]
    assert route(mended(cluster("abc", vm(1, "a"), vm(2, "b"), *rules)).moves) == "1>b"


def test_what_can_be_mended_is_and_the_rest_is_named():
    guests = [vm(1, "a", lock="backup"), vm(2, "a", automation="never"), vm(3, "a")]
    made = mended(cluster("abc", *guests, rule("apart", 1, 2, 3, name="dns")))
    assert (route(made.moves), made.complete) == ("3>b", False)
    assert reasons(made.skipped) == {"vm:1": Reason.LOCKED, "vm:2": Reason.AUTOMATION}
    assert made.warnings == ("the apart rule for vm:1, vm:2, vm:3 (dns) stays broken",)


def test_a_guest_fails_back_to_the_highest_class_in_service():
    def moves(first, **fields):
        stated = rule("nodes", 1, nodes={"a": 3, "b": 2, "c": 1}, **fields)
        made = mended(cluster([first, "b", "c"], vm(1, "c"), stated))
        assert made.complete
        return [(move.target, move.work) for move in made.moves]

    assert moves("a") == [("a", Work.REPAIR)]
    assert moves("a", strict=False) == [("a", Work.EVENNESS)]
    assert moves(node("a", state="offline")) == [("b", Work.REPAIR)]
    assert moves("a", failback=False) == []


def test_soft_rules_are_heeded_unless_that_overloads_a_node():
    stated = rule("apart", 1, 2, strict=False)
    assert route(mended(cluster("ab", vm(1, "a", cpu=2), vm(2, "a", cpu=2), stated)).moves) == "1>b"
    made = mended(cluster("ab", vm(1, "a", cpu=2), vm(2, "a", cpu=2), ballast("b", 1, cpu=12), stated))
    assert (made.moves, made.complete) == ((), True)


def test_a_soft_rule_with_more_guests_than_nodes_spreads_them_evenly():
    given = cluster("abc", *(vm(number, "a") for number in range(9)), rule("apart", *range(9), strict=False))
    made = mended(given)
    assert ([load.guests for load in made.after], len(made.moves)) == ([3, 3, 3], 6)


def test_a_soft_partner_on_a_node_out_of_service_is_not_chased():
    nodes = ["a", "b", node("c", state="maintenance")]
    assert mended(cluster(nodes, vm(1, "a"), vm(2, "c", lock="x"), rule("together", 1, 2, strict=False))).moves == ()
