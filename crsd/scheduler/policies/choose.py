"""Makes the policy that the configuration names."""

from crsd.scheduler.policies.base import Policy
from crsd.scheduler.policies.failed_targets import AvoidFailedTargets
from crsd.scheduler.policies.headroom import KeepHeadroom
from crsd.scheduler.policies.proxmox.policy import ProxmoxPolicy
from crsd.scheduler.policies.steady.policy import SteadyPolicy
from crsd.scheduler.state.history import History
from crsd.settings.schema import Settings


def make_policy(settings: Settings, history: History) -> Policy:
    is_proxmox = settings.balancer.policy == "proxmox"
    policy = AvoidFailedTargets(ProxmoxPolicy(settings) if is_proxmox else SteadyPolicy(settings, history))
    return KeepHeadroom(policy) if settings.limits.keep_headroom else policy
