"""`crsd setup --remove`."""

from crsd.setup import steps
from crsd.setup.nodes import proxmox
from crsd.setup.nodes.census import look_here, take_census
from crsd.setup.nodes.facts import Facts
from crsd.setup.nodes.site import Site
from crsd.setup.plan import undo
from crsd.setup.proposal import Proposal
from crsd.setup.wanted.parts import LEADER
from crsd.setup.wanted.roster import Roster

_WARNING = "the history and all orders are deleted with the state. `apt purge crsd` then removes crsd here"


def propose_removal(site: Site) -> Proposal:
    """Of the whole cluster on its home node. Elsewhere, of a node that was down when it or all were removed."""
    here = look_here(site)
    if (roster := here.roster) is None:
        by_hand = ["crsd was set up by hand here, and setup removes only what it made"]
        return Proposal(problems=by_hand if here.set_up_by_hand else ())
    if roster.home == here.name:
        return _of_cluster(site, here, roster)
    if here.name in site.cluster.reporting():
        ways = f"run `crsd setup --remove` or `crsd node remove {here.name}` on {roster.home}"
        return Proposal(problems=[f"{here.name} is part of a running cluster: {ways}"])
    alone = f"this cleans {here.name} alone, since the cluster was set up from {roster.home}"
    return Proposal(steps=list(undo(here, keeps_crsd=True)), warnings=[alone])


def _of_cluster(site: Site, here: Facts, roster: Roster) -> Proposal:
    found = take_census(site, here, [*roster.members, *roster.leaving])
    others = [facts for name, facts in found.nodes.items() if name != here.name and roster.owns(facts.roster)]
    # Nothing may move while nodes vanish one by one. This node goes last, so that the command can be given again.
    first = [steps.stop(facts.name, LEADER) for facts in (*others, here) if LEADER in facts.active]
    *rest, last = (step for facts in (*others, here) for step in undo(facts, keeps_crsd=facts is here))
    # If another node has taken over while this one was down, the tokens are in use.
    is_taken_over = any(facts.roster and not roster.owns(facts.roster) for facts in found.nodes.values())
    if here.hypervisor == "proxmox" and not is_taken_over:
        commands = proxmox.Access.read(site.here.run).to_undo([*roster.names, *roster.removed])
        rest += [steps.pveum(here.name, command) for command in commands]
    later = "Clean it later with `crsd setup --remove` there"
    return Proposal(
        steps=[*first, *(step for step in rest if step not in first), last],
        left_out={name: f"{why.rstrip('.')}. {later}" for name, why in found.absent.items()},
        warnings=[_WARNING],
    )
