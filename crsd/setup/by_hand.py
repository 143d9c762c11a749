"""A cluster that was set up by hand. Setup upgrades it, and leaves its broker, certificates and settings alone."""

from collections.abc import Sequence

from crsd.model.errors import InputError, UnavailableError, suggest_or_list
from crsd.setup import checks, steps
from crsd.setup.nodes import proxmox
from crsd.setup.nodes.census import named_nodes, take_census
from crsd.setup.nodes.facts import Facts
from crsd.setup.nodes.site import Site
from crsd.setup.plan import ailing, is_outdated, upgrades
from crsd.setup.proposal import Proposal


def propose_upgrade(site: Site, here: Facts, words: Sequence[str], brokers: int | None) -> Proposal:
    if brokers:
        raise InputError("crsd was set up by hand here, so this takes --take-over", place="--brokers")
    reporting = site.cluster.reporting()
    if not words and here.hypervisor == "proxmox":
        words = [member.name for member in proxmox.members(site.root)]
    elif not words:
        try:
            words = sorted(site.cluster.known_nodes())
        except UnavailableError as error:
            raise UnavailableError(f"{str(error).rstrip('.')}. Without a leader, name the nodes with --nodes") from None
    found = take_census(site, here, named_nodes(site, here, words))
    for name, facts in list(found.nodes.items()):
        if not facts.crsd.build:
            found.leave_out(name, "it has no crsd: set it up by hand like the others, or all of them with --take-over")
        elif why := checks.other_system(facts, here):
            found.leave_out(name, why)
    problems = list(checks.package_problems(here, found.nodes))
    if any(is_outdated(facts, here) for facts in found.nodes.values()):
        why = "has this release, and a service that does not run: see `crsd doctor` there before upgrading more"
        problems += [f"{name} {why}" for name in ailing(here, found.nodes)]
    return Proposal(
        steps=() if problems else list(upgrades(here, found.nodes, reporting)),
        problems=problems,
        left_out=found.absent,
        warnings=["crsd was set up by hand here, so setup only upgrades it; with --take-over it does the rest too"],
        examined=[name for name, facts in found.nodes.items() if name == here.name or is_outdated(facts, here)],
    )


def propose_forgetting(site: Site, node: str, reason: str) -> Proposal:
    """`crsd node remove`, as far as an operator's credentials go."""
    if node not in (known := site.cluster.known_nodes()):
        return Proposal(warnings=[f"the leaders know no node '{node}'{suggest_or_list(node, known)}"])
    rest = [
        f"`crsd setup` did not make this cluster, so revoking {node} is left to you: see docs/tasks/remove-a-node.md"
    ]
    if node in site.cluster.reporting():
        if guests := site.cluster.guests_on(node):
            return Proposal(problems=[checks.guests_problem(node, guests)])
        rest.append(f"{node} still reports: run `systemctl disable --now crsd-agent crsd-leader` there")
    return Proposal(steps=[steps.forget(node, node, reason)], warnings=rest)
