from types import SimpleNamespace

import pytest

from crsd.model.errors import UnavailableError
from crsd.setup.nodes import running


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    """One whose leader is elected and ready at the given times, on a virtual clock."""
    clock = SimpleNamespace(now_s=0.0, monotonic=lambda: clock.now_s)
    clock.sleep = lambda seconds: setattr(clock, "now_s", clock.now_s + seconds)
    monkeypatch.setattr(running, "time", clock)
    (tmp_path / "crsd.toml").write_text('[leader]\nlease = "15s"\n')

    def make(elected_s, ready_s):
        def call(_settings, _request):
            if clock.now_s < elected_s:
                raise UnavailableError("no leader answers")
            agent = SimpleNamespace(name="n1", live=True, age_s=1)
            return SimpleNamespace(ready=clock.now_s >= ready_s, agents=[agent], candidates=[], drains=[])

        monkeypatch.setattr(running, "call", call)
        return running.RunningCluster(tmp_path / "crsd.toml")

    return make


def test_it_waits_out_the_election_that_installing_the_package_has_caused(cluster):
    assert cluster(elected_s=17, ready_s=60).reporting() == {"n1"}


@pytest.mark.parametrize(("elected_s", "words"), [(60, "no leader answers"), (0, "no leader is ready")])
def test_it_does_not_wait_for_ever(cluster, elected_s, words):
    with pytest.raises(UnavailableError, match=words):
        cluster(elected_s, ready_s=600).known_nodes()
