import pytest

from crsd.scheduler.whole_plan import plan
from tests.scheduler.world import ballast, cluster, vm
from tests.support import settings


@pytest.mark.parametrize(
    ("guests", "balancer", "reason"),
    [
        (
            [vm(1, "a", 1, 4), ballast("a", 1, 10), ballast("b", 1, 2)],
            {},
            "relieves a, which is short of CPU: CPU use goes from 88% to 62% on a, and from 12% to 38% on b",
        ),
        (
            [vm(1, "a", 1, 0.064), ballast("a", 1, 15.2), ballast("b", 1, 1.6)],
            {},
            "relieves a, which is short of CPU: CPU use goes from 95.4% to 95.0% on a, and from 10.0% to 10.4% on b",
        ),
        (
            [vm(1, "a", 20), ballast("a", 50), ballast("b", 10)],
            {},
            "evens out a and b: memory use goes from 70% to 50% on a, and from 10% to 30% on b",
        ),
        (
            [vm(1, "a", 20), ballast("a", 50), ballast("b", 10)],
            {"usage": "static", "policy": "proxmox"},
            "evens out a and b: configured memory goes from 70% to 50% on a, and from 10% to 30% on b;"
            " lowers the imbalance from 61.7% to 6.4%",
        ),
        (
            [vm(1, "a", 10, 8, name="db"), ballast("a", 10, 7), vm(2, "b", 10, 4, name="web"), ballast("b", 10, 3)],
            {},
            "relieves a, which is short of CPU: CPU use goes from 94% to 69% on a, and from 44% to 69% on b;"
            " vm:1 (db) and vm:2 (web) change places",
        ),
    ],
    ids=["overload", "less than a point", "evenness", "configured sizes", "swap"],
)
def test_a_reason_tells_what_the_move_does_for_the_nodes(guests, balancer, reason):
    assert plan(cluster("ab", *guests), settings(balancer=balancer)).moves[0].reason == reason
