"""`crsd setup`, `crsd node add` and `crsd node remove`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from crsd.cli.common import INCOMPLETE, ConfigOption, JsonOption, ReasonOption, print_json
from crsd.model.errors import InputError
from crsd.model.words.text import split_list

if TYPE_CHECKING:
    from crsd.setup.nodes.site import Site
    from crsd.setup.proposal import Proposal
    from crsd.setup.propose import Wish

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Check, show the steps, and change nothing.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
TakeOverOption = Annotated[
    bool,
    typer.Option("--take-over", help="Replace the connections and certificates of a crsd that setup did not make."),
]

node = typer.Typer(help="Add a node to the cluster, or remove one.", no_args_is_help=True, rich_markup_mode=None)


def setup(
    nodes: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B,C", help="The nodes, as they reach each other [default: those of Proxmox VE]."),
    ] = None,
    brokers: Annotated[
        int | None, typer.Option(metavar="1|3", help="With 3, and etcd, no one machine stops crsd [default: 1].")
    ] = None,
    web: Annotated[
        bool | None, typer.Option("--web/--no-web", help="Serve the console on the candidates [default: web].")
    ] = None,
    take_over: TakeOverOption = False,
    output: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Touch no machine: write each one's files under DIR/NODE/.")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Undo all that setup did.")] = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The settings for new nodes [default: this node's].")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Set the whole cluster up, over SSH, as root.

    Checks everything, shows the steps, and asks. Given again, it does only what is missing: it also upgrades the other
    nodes to this one's package, and renews certificates. Exits with 3 if it refuses, or leaves a node out.
    """
    from crsd.setup.nodes.site import this_site
    from crsd.setup.output import propose_output
    from crsd.setup.propose import Wish
    from crsd.setup.removal import propose_removal
    from crsd.setup.wanted.config import ConfigFile

    if brokers not in (None, 1, 3):
        raise InputError(f"takes 1 or 3, not {brokers}", place="--brokers")
    if remove and (nodes or brokers or web is not None or take_over or output or config):
        raise InputError("goes only with --dry-run, --yes and --json; see also `crsd node remove`", place="--remove")
    named = [word for text in nodes or () for word in split_list(text)]
    if nodes and not named:
        raise InputError("names no node", place="--nodes")
    template = ConfigFile.read(config) if config else None
    wish = Wish(nodes=named, brokers=brokers, console=web, take_over=take_over, template=template)
    if output:
        site, proposal = propose_output(output, wish)
        _conduct(site, proposal, dry_run, yes or not proposal.revokes, as_json)
    elif remove:
        with (site := this_site()).alone():
            _conduct(site, propose_removal(site), dry_run, yes, as_json)
    else:
        _fulfil(wish, dry_run, yes, as_json)


@node.command()
def add(
    nodes: Annotated[list[str], typer.Argument(metavar="NODE...", help="Its name or address; one or several.")],
    take_over: TakeOverOption = False,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    as_json: JsonOption = False,
) -> None:
    """Set one more node up, from the node where `crsd setup` ran."""
    from crsd.setup.propose import Wish

    _fulfil(Wish(nodes=nodes, whole=False, take_over=take_over), dry_run, yes or _is_script(), as_json)


@node.command()
def remove(
    name: Annotated[str, typer.Argument(metavar="NODE", help="It may be dead, but may run no guest.")],
    reason: ReasonOption = "",
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take a node out: clean it, revoke its identities, and have the broker and the leaders forget it.

    With --config, or where `crsd setup` did not make the cluster, it only has the leaders forget the node.
    """
    from crsd.setup.by_hand import propose_forgetting
    from crsd.setup.nodes.site import this_site
    from crsd.setup.propose import Wish

    site = this_site(config)
    yes = yes or _is_script()
    if not name:
        raise InputError("names no node", place="NODE")
    if site.is_set_up(config):
        _fulfil(Wish(removed=name, whole=False, reason=reason), dry_run, yes, as_json)
    else:
        _conduct(site, propose_forgetting(site, name, reason), dry_run, yes, as_json)


def _is_script() -> bool:
    """To name a node says all, so only a person at a terminal is asked."""
    return not (sys.stdin and sys.stdin.isatty())


def _fulfil(wish: "Wish", dry_run: bool, yes: bool, as_json: bool) -> None:
    from crsd.cli.views.layout import console
    from crsd.setup.nodes.site import this_site
    from crsd.setup.propose import propose

    with (site := this_site()).alone():
        console(stderr=True).print("Checking the nodes.")
        _conduct(site, propose(site, wish), dry_run, yes, as_json)


def _conduct(site: "Site", proposal: "Proposal", dry_run: bool, yes: bool, as_json: bool) -> None:
    """Show, ask, do, and examine."""
    from dataclasses import replace

    from crsd.cli.views.setup import SetupView
    from crsd.setup.proposal import carry_out, examine

    view = SetupView(to_stderr=as_json)
    result = proposal.result
    view.proposal(result)
    if result.problems or dry_run:
        view.nothing_changed()
    elif proposal.steps and not yes and not view.confirm():
        result = replace(result, state="refused", problems=("not confirmed: answer y, or give --yes",))
        view.nothing_changed(*result.problems)
    else:
        carry_out(site, proposal.steps, lambda number, step: view.step(number, len(result.steps), step.node, step.text))
        if proposal.awaited or proposal.examined:
            view.examining()
        result = proposal.result_with(examine(site, proposal))
        view.outcome(result, proposal.login)
    if as_json:
        print_json(result)
    raise typer.Exit(INCOMPLETE if result.state in ("refused", "incomplete") or result.left_out else 0)
