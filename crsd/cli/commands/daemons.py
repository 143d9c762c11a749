"""`crsd agent`, `crsd leader`, `crsd web` and `crsd check-config`."""

from pathlib import Path
from typing import Annotated

import typer

from crsd.cli.common import ConfigOption, JsonOption, print_json, settings_from
from crsd.model.words.text import printable


def agent(config: ConfigOption = None) -> None:
    """Run this node's agent: report its load and carry out migrations."""
    from crsd.daemon.agent import AgentDaemon
    from crsd.daemon.process import run_process

    run_process("agent", AgentDaemon, config)


def leader(config: ConfigOption = None) -> None:
    """Run a leader candidate: keep the usage model and, once elected, balance."""
    from crsd.daemon.leader import LeaderDaemon
    from crsd.daemon.process import run_process

    run_process("leader", LeaderDaemon, config)


def web(config: ConfigOption = None) -> None:
    """Serve the console and the HTTP API."""
    from crsd.web.server import run_web

    run_web(config)


def check_config(
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help="The file to check.")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Validate a configuration file without starting anything."""
    from crsd.client.results import ConfigResult
    from crsd.settings.load import DEFAULT_PATH

    path = file or config or DEFAULT_PATH
    settings = settings_from(path)
    if as_json:
        print_json(ConfigResult(str(path), valid=True, settings=settings))
    else:
        balancer = settings.balancer
        print(printable(f"{path} is valid: cluster {settings.cluster}, mode {balancer.mode}, policy {balancer.policy}"))
