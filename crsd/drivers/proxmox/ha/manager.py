"""What Proxmox's HA manager does with each guest, and what it would refuse or undo."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from crsd.drivers.proxmox.ha.rules import HaRule, resolve
from crsd.drivers.proxmox.values import Row, blocker, flag, items, properties, table, text
from crsd.model.cluster import Objection, Rule

MOVING = ("migrate", "relocate")
_AT_REST = ("started", "stopped", "ignored")


def state_blocker(state: str) -> tuple[str, ...]:
    """What an HA state holds against a move: HA takes commands for guests at rest, and loses the others."""
    return () if state in _AT_REST + MOVING else (blocker(f"the HA state {state}", "see ha-manager status"),)


def other_balancer(crs: object) -> str:
    """If the datacenter option `crs` turns the built-in balancer on: how to turn one of the two off."""
    options = properties(crs, "ha")
    if not (flag(options.get("ha-auto-rebalance")) and options.get("ha") in ("static", "dynamic")):
        return ""
    return (
        "Proxmox's own balancer is on, so crsd only advises: set ha-auto-rebalance=0 in the crs line of"
        ' /etc/pve/datacenter.cfg, or keep that balancer and set balancer.mode = "advise"'
    )


class HaConfig:
    """The HA resources and the rules that bind them, from rows as the API gives them."""

    def __init__(
        self, resources: Sequence[Row], groups: Sequence[Row], rules: Iterable[Row], nodes: Collection[str]
    ) -> None:
        resolved = resolve(rules, groups, resources, nodes)
        active = {text(row.get("sid")): row for row in resources if row.get("state") != "ignored"}
        no_failback = {text(group.get("group")) for group in groups if flag(group.get("nofailback"))}
        self.nodes = sorted(nodes)
        self.dropped = resolved.dropped
        self.resources = frozenset(active)
        self.no_rebalance = frozenset(sid for sid, row in active.items() if not flag(row.get("auto-rebalance"), True))
        self.no_failback = frozenset(
            sid
            for sid, row in active.items()
            if not flag(row.get("failback"), text(row.get("group")) not in no_failback)
        )
        self._rules: dict[str, list[HaRule]] = {}
        for rule in resolved.rules:
            for sid in rule.members & self.resources:
                self._rules.setdefault(sid, []).append(rule)

    def node_rule(self, sid: str) -> HaRule | None:
        """The one node rule that binds a guest, if any."""
        return next((rule for rule in self._rules.get(sid, ()) if rule.type == "nodes"), None)

    def partners(self, sid: str, kind: str) -> list[str]:
        """The guests that HA keeps 'together' with this one, or 'apart' from it."""
        members = {member for rule in self._rules.get(sid, ()) if rule.type == kind for member in rule.members}
        return sorted(members & self.resources - {sid})

    def rules_for(self, homes: Mapping[str, str]) -> tuple[Rule, ...]:
        """crsd's rules for some guests, given with their nodes."""
        bound: dict[tuple[HaRule, bool], list[str]] = {}
        for sid in sorted(homes):
            for rule in self._rules.get(sid, ()):
                bound.setdefault((rule, rule.type != "nodes" or sid not in self.no_failback), []).append(sid)
        rules = []
        for (rule, failback), sids in bound.items():
            name = text(f"HA rule {rule.name}")
            if rule.type != "nodes":
                if len(members := rule.members & self.resources) > 1:
                    rules.append(Rule(rule.type, tuple(sorted(members)), name=name))
            elif failback or rule.strict:
                # With failback HA takes a guest back to its best nodes, so even a loose rule is a hard limit.
                if nodes := rule.priorities(self.nodes):
                    rules.append(Rule("nodes", tuple(sids), True, nodes, failback, name))
            elif at_home := tuple(sid for sid in sids if homes[sid] in rule.nodes):
                # Whoever turns failback off wants a guest that has left its nodes to stay away until they say so.
                rules.append(Rule("nodes", at_home, False, dict(rule.nodes), False, name))
        return tuple(dict.fromkeys(rules))


@dataclass(frozen=True, slots=True)
class HaStatus:
    """The HA manager's view of the cluster."""

    services: Mapping[str, str] = field(default_factory=dict)
    """Each service's state. One with a command waiting is in the state that the command leads to already."""
    nodes: Mapping[str, str] = field(default_factory=dict)
    disarmed: str = ""
    """The mode, 'freeze' or 'ignore', while HA is disarmed."""
    switching: bool = False
    """Whether HA is on its way from armed to disarmed, or back."""
    targets: Mapping[str, str] = field(default_factory=dict)
    """Where the services that move are going."""
    entering: frozenset[str] = frozenset()
    """The nodes that count as in maintenance only because that has been asked for."""

    @classmethod
    def parse(cls, status: Row, commands: str = "") -> "HaStatus":
        """From `manager_status`, and the commands that the manager has not read yet."""
        waiting = [line.split() for line in commands.splitlines()]
        services, targets = {}, {}
        for sid, service in table(status.get("service_status")).items():
            services[sid] = text(table(service).get("state"))
            if target := text(table(service).get("target")):
                targets[sid] = target
            if command := items(table(service).get("cmd")):
                waiting.append([text(command[0]), sid, *map(text, command[1:])])
        nodes = {node: text(state) for node, state in table(status.get("node_status")).items()}
        reached = dict(nodes)
        for node, request in table(status.get("node_request")).items():
            if flag(table(request).get("maintenance")):
                nodes[node] = "maintenance"
        disarm = table(status.get("disarm"))
        mode = (text(disarm.get("mode")) or "freeze") if status.get("disarm") else ""
        switching = disarm.get("state") == "disarming"
        for command in waiting:
            match command:
                case ["migrate" | "relocate", sid, target]:
                    services[sid], targets[sid] = "migrate", target
                # HA keeps one command for each service, so a request to move would wipe out the one to stop.
                case ["stop", sid, *_] if services.get(sid) not in MOVING:
                    services[sid] = "request_stop"
                case ["enable-node-maintenance", node]:
                    nodes[node] = "maintenance"
                case ["disarm-ha", _] if not mode:
                    switching = True
                case ["arm-ha"] if mode:
                    switching = True
        entering = frozenset(node for node, state in nodes.items() if state != reached.get(node))
        return cls(services, nodes, mode, switching, targets, entering)

    def notice(self) -> str:
        """What to say if HA is disarmed."""
        if not self.disarmed:
            return ""
        effect = "only a drain moves its guests" if self.disarmed == "ignore" else "none of its guests can move"
        return f"HA is disarmed in {self.disarmed} mode, so {effect}"


@dataclass(frozen=True, slots=True)
class Ha:
    """Configuration and status together."""

    config: HaConfig
    status: HaStatus

    def manages(self, sid: str) -> bool:
        """Whether a migration of this guest goes through the HA manager."""
        return sid in self.config.resources and self.status.disarmed != "ignore"

    def is_moving(self, sid: str) -> bool:
        """Whether HA is moving the guest, or has been asked to. It finishes a move even while it is being disarmed."""
        return sid in self.config.resources and self.status.services.get(sid) in MOVING

    def allows_balancing(self, sid: str) -> bool:
        """Whether the guest may be moved without an operator's order.

        HA looks up where its guests are only at the moment when it is armed again. One that arrives elsewhere
        after that ends in the state 'error'.
        """
        unwatched = sid in self.config.resources and self.status.disarmed == "ignore"
        return not unwatched and sid not in self.config.no_rebalance

    def blockers(self, sid: str) -> tuple[str, ...]:
        """Why HA would move this guest nowhere."""
        if sid in self.config.resources and self.status.switching:
            return (blocker("HA, which is being armed or disarmed", "wait for that"),)
        if not self.manages(sid):
            return ()
        if self.status.disarmed:
            return (blocker("HA, which is disarmed", "arm it again"),)
        return state_blocker(self.status.services.get(sid, "queued"))

    def objections(self, sid: str, nodes: Collection[str]) -> dict[str, Objection]:
        """Those of the nodes to which HA would not move the guest, or from which it would take it back, and why."""
        if sid not in self.config.resources:
            return {}
        states = self.status.nodes
        found = {}
        if rule := self.config.node_rule(sid):
            priorities = rule.priorities(self.config.nodes)
            # A node that crsd drains is still online to HA, which would bring the guest straight back to it.
            best = max((rank for node, rank in priorities.items() if states.get(node) == "online"), default=0)
            for node in nodes:
                if node not in priorities:
                    found[node] = Objection(text(f"the target is not in the HA rule {rule.name}"), "add it to the rule")
                elif priorities[node] < best and sid not in self.config.no_failback:
                    cause = text(f"the target would lose it again to HA's failback (rule {rule.name})")
                    found[node] = Objection(cause, "turn the guest's failback off, or change the rule's priorities")
        if self.manages(sid):
            offline = Objection("the target is not online to HA", "see ha-manager status")
            found |= {node: offline for node in nodes if states.get(node) != "online"}
        return found
