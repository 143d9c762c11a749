import pytest

from crsd.model.errors import InputError
from crsd.model.words.units import GIB
from crsd.settings import load
from crsd.settings.schema import Settings


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "crsd.toml").write_bytes(text.encode(encoding))
        return load.load_settings(tmp_path / "crsd.toml")

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_empty_file_gives_the_defaults(read, encoding):
    assert read("", encoding) == Settings()


def test_reads_units_and_numbers_in_quotes(read):
    text = '[limits]\r\ncooldown = "1H30M"\r\nmemory_ceiling = "85 %"\r\nmax_attempts = "5"\r\n'
    settings = read(text + '[nodes."узел"]\r\nreserve = "8gib"\r\n', "utf-16")
    assert (settings.limits.cooldown, settings.limits.memory_ceiling, settings.limits.max_attempts) == (5400, 0.85, 5)
    assert settings.nodes["узел"].reserve == 8 * GIB


def test_the_default_file_is_optional_but_a_named_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "DEFAULT_PATH", tmp_path / "crsd.toml")
    assert load.load_settings() == Settings()
    with pytest.raises(InputError, match="No such file"):
        load.load_settings(load.DEFAULT_PATH)
    load.DEFAULT_PATH.write_text('cluster = "lab"')
    assert load.load_settings().cluster == "lab"


def test_a_default_file_out_of_reach_is_not_taken_as_empty(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "DEFAULT_PATH", tmp_path / "crsd.toml")
    load.DEFAULT_PATH.symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match="cannot be read"):
        load.load_settings()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("limits.cooldwn = '1h'", "limits.cooldwn: unknown key; did you mean 'cooldown'?"),
        ("[balancr]", "balancr: unknown key; did you mean 'balancer'?"),
        ("mode = 'auto'", "mode: unknown key here, but known in [balancer]"),
        ("balancer.hold = 3", "known in [balancer.steady] or in [balancer.proxmox]"),
        ("limits.cluster = 'a'", "known at the top, before the first table"),
        ("guests.'vm:1'.automaton = 'never'", "guests.\"vm:1\".automaton: unknown key; did you mean 'automation'?"),
        ("limits.cooldown = 3600", 'limits.cooldown: a duration needs its unit: write "3600s"'),
        ("limits.memory_ceiling = 0.9", 'limits.memory_ceiling: a share needs its unit: write "90%"'),
        ("limits.memory_ceiling = '0%'", "limits.memory_ceiling: must be more than 0%, but is '0%'"),
        ("nodes.a.reserve = 8", 'nodes.a.reserve: a size needs its unit: write "8GiB"'),
        ("agent.interval = '1ms'", "agent.interval: must be at least 0.05s, but is '1ms'"),
        ("balancer.steady.eagerness = 6", "balancer.steady.eagerness: must be at most 5, but is 6"),
        ("balancer.steady.eagerness = true", "must be a whole number, but is true"),
        ("balancer.steady.eagerness = 2.5", "must be a whole number, but is 2.5"),
        ("balancer.mode = 'automatic'", "but is 'automatic'; did you mean 'auto'?"),
        ("balancer = 'auto'", "balancer: must be a table of keys and values"),
        ("limits.move_containers = 'maybe'", "must be true or false, but is 'maybe'"),
        ("limits.blackout = 'Mon'", "limits.blackout: must be a list, in [brackets]"),
        ("limits.blackout = ['Mon', 'Mox']", "limits.blackout[1]: "),
        ("mqtt.brokers = []", "mqtt.brokers: cannot be empty"),
        ("mqtt.brokers = ['broker:1883']", "mqtt.brokers[0]: 'broker:1883' is not a valid address"),
        ("mqtt.brokers = ['mqtt://broker.example.org']", "use mqtts://, or set allow_plaintext"),
        ("mqtt.brokers = ['mqtts://a', 'mqtts://b']", 'set leader.election = "etcd"'),
        ("agent.listen = '9741'", "agent.listen: '9741' is not a host and port"),
        ("node = 'leader-1'", "node: a node's name cannot begin with"),
        ("[[rules]]\ntype = 'apart'", "rules[0].guests: is missing"),
        ("format = 2\nnew_key = 1", "format: 2 is newer than this release"),
    ],
)
def test_mistakes_name_file_key_and_fix(read, text, message):
    with pytest.raises(InputError) as raised:
        read(text)
    assert raised.value.file.endswith("crsd.toml")
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "text", ["mqtt.agent.password = 'hunter2'", "mqtt.brokers = ['mqtts://me:hunter2@host']", "password = hunter2"]
)
def test_a_misplaced_secret_is_not_repeated(read, text):
    with pytest.raises(InputError) as raised:
        read(text)
    assert "hunter2" not in str(raised.value)
