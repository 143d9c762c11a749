"""What a node finds when a roll asks how it is, and the few things that a roll may have it do."""

from dataclasses import dataclass, field
from typing import Literal

from crsd.model.cluster import Label, Name, Text

Errand = Literal["survey", "enter-maintenance", "leave-maintenance", "set-noout", "clear-noout", "update"]
"""Each names a fixed piece of work. None has an argument that reaches a program."""


@dataclass(frozen=True, slots=True)
class UpdateRun:
    """The latest run of a node's `crsd-update.service`."""

    mark: Label = ""
    """It changes with each run. Empty before the first."""
    state: Label = ""
    """'running' (which includes its reboot), 'done', 'failed', or 'unknown' if it was cut short."""
    detail: Text = ""


@dataclass(frozen=True, slots=True)
class Survey:
    """One node, asked afresh. The fields marked 'thorough' are filled only if it is asked whether it may stop."""

    guests: tuple[Name, ...] = ()
    """Those that run on it, or are arriving."""
    faults: tuple[Text, ...] = ()
    """What is wrong with it or its storage."""
    recoveries: tuple[Text, ...] = ()
    """What its storage has yet to recover from."""
    objections: tuple[Text, ...] = ()
    """Thorough: what the cluster would lose if it stopped now."""
    maintenance: Label = ""
    """Its HA maintenance: 'off', 'entering' or 'on'. Empty where no HA is at work."""
    ha_moves: tuple[Name, ...] = ()
    """The guests that only HA's maintenance takes off it, since HA's failback would undo a move."""
    noout: bool | None = None
    """Ceph's flag. None without Ceph, or without an answer from it."""
    has_osds: bool = False
    """Thorough."""
    sets_noout: bool = False
    """Whether the hypervisor lets the agent set and clear that flag."""
    may_maintain: bool = False
    may_update: bool = False
    """Whether its administrator has enabled `crsd-maintenance.path` and `crsd-update.path`."""
    update: UpdateRun = field(default_factory=UpdateRun)

    @property
    def can_switch_noout(self) -> bool:
        return self.noout is not None and (self.sets_noout or self.may_maintain)
