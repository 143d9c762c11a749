"""etcd, as far as the election uses it: one key under a lease."""

import math

from crsd.actions import AskEtcd, EtcdGrant
from tests.simulator.world.timeline import Timeline


class Etcd:
    def __init__(self, timeline: Timeline) -> None:
        self.holder = ""
        """Who took the key last."""
        self.down_until_s = 0.0
        self.wiped_s = -math.inf
        self._timeline = timeline
        self._grant = EtcdGrant(0, 1)
        self._expires_s = 0.0

    def serve(self, call: AskEtcd) -> EtcdGrant | None:
        now_s = self._timeline.now_s
        held = now_s < self._expires_s
        if call.lease_id is None and not held:
            self.holder, self._grant = call.holder, EtcdGrant(self._grant.lease_id + 1, self._grant.revision + 2)
        elif not held or call.lease_id != self._grant.lease_id:
            return None
        self._expires_s = now_s + call.ttl_s
        return self._grant

    def wipe(self) -> None:
        """Lose the key, and count revisions from the start again."""
        self._grant, self._expires_s, self.wiped_s = EtcdGrant(self._grant.lease_id, 1), 0.0, self._timeline.now_s
