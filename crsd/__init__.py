"""A cluster resource scheduler for Proxmox VE and libvirt/KVM.

The names in `__all__` are the public Python API. Each is imported on first use, so that the command and the agent
load no more than they need.
"""

from crsd import startup as _startup  # noqa: F401

# isort: split
from importlib import import_module
from typing import TYPE_CHECKING

from crsd.version import VERSION as __version__

if TYPE_CHECKING:
    from crsd.files.cluster_file import dump_cluster, load_cluster, parse_cluster
    from crsd.model.cluster import Cluster, Guest, Node, Rule
    from crsd.model.errors import InputError
    from crsd.model.moves import Move, NodeLoad, Plan, Reason, Refusal, Skipped, Work
    from crsd.model.resources import Use
    from crsd.model.words.doubts import InputWarning
    from crsd.scheduler.placement import Placement, place, rank_nodes
    from crsd.scheduler.state.usage import UsageModel
    from crsd.scheduler.whole_plan import plan
    from crsd.settings.load import load_settings, parse_settings
    from crsd.settings.schema import Settings
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name: str) -> object:
        for module in _MODULES if name in __all__ else ():
            if (found := getattr(import_module(f"crsd.{module}"), name, None)) is not None:
                globals()[name] = found
                return found
        raise AttributeError(f"module 'crsd' has no attribute {name!r}")


_MODULES = (
    "model.errors",
    "model.words.doubts",
    "model.moves",
    "model.resources",
    "model.cluster",
    "files.cluster_file",
    "settings.load",
    "scheduler.state.usage",
    "scheduler.placement",
    "scheduler.whole_plan",
)
"""Where the public names are found, the lightest first."""

__all__ = [
    "Cluster", "Guest", "InputError", "InputWarning", "Move", "Node", "NodeLoad", "Placement", "Plan", "Reason",
    "Refusal", "Rule", "Settings", "Skipped", "UsageModel", "Use", "Work", "__version__", "dump_cluster",
    "load_cluster", "load_settings", "parse_cluster", "parse_settings", "place", "plan", "rank_nodes",
]  # fmt: skip


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
