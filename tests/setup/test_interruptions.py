"""A command that is cut off after any of its changes, and given again, ends as if it had not been."""

import os

import pytest

from tests.setup.world import Interrupted, World

STRIDE = 1 if os.environ.get("CRSD_ALL_FAULTS") else 17
"""`make test-faults` cuts after every change."""

SETUP = "setup --nodes n1,n2,n3"
STORIES = {
    "setup": ([], SETUP),
    "brokers": ([SETUP], "setup --brokers 3"),
    "node-remove": ([f"{SETUP} --brokers 3"], "node remove n2"),
    "remove": ([SETUP], "setup --remove"),
}


def outcome(world):
    def names(node):
        return sorted(name for name in node.files if "/private/" not in name)

    return world.units(), set(world.told), [(names(node), node.crsd, node.packages) for node in world.nodes.values()]


@pytest.mark.parametrize(("before", "command"), STORIES.values(), ids=STORIES)
def test_it_goes_on_from_anywhere(tmp_path, monkeypatch, before, command):
    world = World(tmp_path / "world", monkeypatch, ("n1", "n2", "n3"))
    for earlier in before:
        world.json(*earlier.split())
    restore = world.saved()
    world.json(*command.split())
    changes, expected = len(world.changes), outcome(world)
    for cut in range(changes, 0, -STRIDE):
        restore()
        world.told, world.changes_left = [], cut
        with pytest.raises(Interrupted):
            world.run(*command.split(), "--yes")
        world.changes_left, last = None, world.changes[-1]
        world.json(*command.split())
        assert outcome(world) == expected, last
        assert len(world.changes) <= changes - cut + 8, last
        if "--remove" not in command:
            world.assert_settled()
