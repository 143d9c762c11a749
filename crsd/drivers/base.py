"""What an agent needs from a hypervisor."""

from collections.abc import Iterator
from typing import Protocol

from crsd.model.errors import UnavailableError
from crsd.model.hypervisor import Finding, MigrationSpec, Outcome, Sample
from crsd.model.series import Series
from crsd.model.survey import Survey


class DriverError(UnavailableError):
    """The hypervisor cannot be asked just now. The text says why, and holds no secret."""


class Driver(Protocol):
    """A hypervisor, seen from one node.

    Making a driver contacts nothing. Every method may block, since the agent calls each on a thread of its own;
    `sample` runs beside several `migrate` calls. A driver reconnects by itself on the next call after a failure.
    """

    def sample(self) -> Sample:
        """Measure the node and its guests, or raise DriverError."""

    def migrate(self, migration: MigrationSpec) -> Outcome:
        """Check that the guest is here, unlocked and not migrating; move it; and return when that has ended.

        The process may exit at any moment during this call, and that must not harm the guest.
        """

    def recover(self, migration: MigrationSpec) -> Outcome:
        """Find out how a migration begun earlier ended, waiting if it still runs. Never starts one.

        Raises DriverError if the hypervisor cannot be asked; the agent then asks again.
        """

    def survey(self, *, thorough: bool) -> Survey:
        """For a roll: ask afresh which guests run here and whether the node is well, or raise DriverError.

        With `thorough`, also find out whether the cluster can do without the node. Changes nothing.
        """

    def history(self) -> Iterator[Series]:
        """The hypervisor's own record of this node's guests over the last week, if it keeps one."""

    def diagnose(self) -> list[Finding]:
        """Check access and set-up for `crsd doctor`. Changes nothing."""

    def close(self) -> None:
        """Let go of connections. Running migrations go on."""
