from crsd.settings.reload import reloaded
from tests.support import settings


def test_a_reload_keeps_what_needs_a_restart_and_takes_the_rest():
    new = settings(cluster="other", leader={"lease": "1m", "guest_metrics": True}, balancer={"mode": "auto"})
    taken, kept = reloaded(settings(), new)
    assert kept == ["cluster", "leader.lease"]
    assert taken == settings(leader={"guest_metrics": True}, balancer={"mode": "auto"})
