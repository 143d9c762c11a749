"""The settings as `crsd config show` and `crsd status` tell of them."""

from collections.abc import Iterator

from crsd.leader.balancer import Balancer
from crsd.leader.config.in_force import each_setting, overrides_of
from crsd.leader.ledger.replica import Replica
from crsd.protocol.config import Configuration
from crsd.settings.cluster.values import rules_of


def configuration_of(balancer: Balancer, replica: Replica, now_s: float) -> Configuration:
    return Configuration(
        leader=balancer.settings.node,
        settings=tuple(each_setting(balancer.settings, balancer.file_settings, balancer.writer.ledger)),
        rules=tuple(rules_of(balancer.settings)),
        warnings=tuple(settings_warnings(balancer, replica, now_s)),
    )


def settings_warnings(balancer: Balancer, replica: Replica, now_s: float) -> Iterator[str]:
    for mistake in balancer.unusable_settings:
        yield f"this release ignores a value that is set for the cluster, so upgrade crsd or unset it: {mistake}"
    yield from replica.file.differences(replica.live_peers(now_s), overrides_of(balancer.writer.ledger))
