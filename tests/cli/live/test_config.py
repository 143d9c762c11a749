"""`crsd config` against running daemons."""

from tests.cli.live.stage import guest


def test_set_show_and_unset(stage):
    stage.start([guest("vm:1", name="db01")])
    made = stage.json("config set", "limits.backoff", "10 min", "--reason", "slow [b]storage")
    assert (made["order"], made["key"], made["changed"]) == ("set", "limits.backoff", True)
    (shown,) = stage.json("config show", "limits.backoff")["settings"]
    assert (shown["value"], shown["source"], shown["file_value"]) == ("10m", "cluster", "0.2s")
    text = stage.crsd("config show").stdout
    assert all(part in text for part in ('(slow [b]storage); the file has "0.2s"', "the file on n1", "the default"))
    (order,) = stage.json("history")["orders"]
    assert (order["by"], order["reason"], order["message"]) == (shown["by"], "slow [b]storage", made["message"])
    assert "not with those that" in stage.json("plan")["warnings"][0]

    stage.crsd("config set", "guests.db01.automation", "never")
    assert 'guests."vm:1".automation' in stage.crsd("explain", "db01").stdout
    assert "is less than one percent" in stage.crsd("config set", "limits.memory_ceiling", "0.9%").stderr
    assert "did you mean 'auto'" in stage.json("config set", "balancer.mode", "atuo", status=2)["error"]
    assert "did you mean 'limits.cooldown'" in stage.crsd("config show", "cooldown", status=2).stderr
    assert 'so it is "0.2s"' in stage.crsd("config unset", "limits.backoff").stdout
    assert stage.json("config unset", "limits.backoff")["changed"] is False
