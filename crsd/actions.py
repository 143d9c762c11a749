"""What the state machines ask of the shell around them. The shell carries actions out in order.

An `Envelope` is an action too: publish it, or drop it if no broker is connected. The machines repeat what matters.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from crsd.model.hypervisor import MigrationSpec
from crsd.model.survey import Errand
from crsd.model.words.names import Names
from crsd.protocol.base import Message
from crsd.protocol.told import Notification
from crsd.protocol.topics import Envelope
from crsd.settings.notify import Endpoint


@dataclass(frozen=True, slots=True)
class LogLine:
    """Log this."""

    level: Literal["debug", "info", "warning", "error"]
    event: str
    fields: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Save:
    """Store this journal or ledger durably, then call `saved` before giving the machine any other event."""

    document: Message


@dataclass(frozen=True, slots=True)
class Migrate:
    """Have the driver start this migration, or with `recover` only find out how it ended; then call `finished`."""

    migration: MigrationSpec
    recover: bool = False


@dataclass(frozen=True, slots=True)
class RunErrand:
    """Do this for a roll, and survey the node; then call `surveyed`. The fields are those of the command."""

    errand: Errand
    thorough: bool = False
    after_run: str = ""


@dataclass(frozen=True, slots=True)
class SendHistory:
    """Publish the hypervisor's own history."""


@dataclass(frozen=True, slots=True)
class SwitchBroker:
    """No heartbeat comes from here: try the next broker, if there is another."""


@dataclass(frozen=True, slots=True)
class AskEtcd:
    """Take the leader's key under a new lease, or renew `lease_id`; then call `etcd_answered`."""

    holder: str
    ttl_s: float
    sent_s: float
    lease_id: int | None = None


@dataclass(frozen=True, slots=True)
class EtcdGrant:
    """etcd's word that the key is ours, under this lease and since this revision."""

    lease_id: int
    revision: int


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """Run this slow, pure job aside, one at a time and in order; then call `job_done` with its result or its error.

    Only jobs touch the history and the planner, so these need no lock.
    """

    name: str
    run: Callable[[], object]
    read_only: bool = False
    """Nothing needs what it changes, so it may run on a copy taken between two jobs, while later ones go ahead."""


@dataclass(frozen=True, slots=True)
class DropJob:
    """Nobody waits for this read-only job: stop it. There is no need to call `job_done`."""

    job: Job


@dataclass(frozen=True, slots=True)
class Notify:
    """Hand this to the endpoint with this place in the configuration, aside; then call `notified`."""

    number: int
    endpoint: Endpoint
    notification: Notification


Action = Envelope | LogLine | Save | Migrate | RunErrand | SendHistory | SwitchBroker | AskEtcd | Job | DropJob | Notify


class Outbox:
    """Gathers the actions of one event from all parts of a machine."""

    def __init__(self, identity: str) -> None:
        self.identity = identity
        self.names = Names({})
        """The guests that the machine knows of, for its log."""
        self._actions: list[Action] = []

    def add(self, action: Action) -> None:
        self._actions.append(action)

    def publish(self, message: Message, *to: str) -> None:
        self._actions.append(Envelope(self.identity, message, to))

    def log(self, level: Literal["debug", "info", "warning", "error"], event: str, **fields: object) -> None:
        self._actions.append(LogLine(level, event, self.names.log_fields(fields)))

    def take(self) -> list[Action]:
        """The actions so far, leaving none. Only the newest document is saved, and before all else."""
        actions, self._actions = self._actions, []
        if len(actions) < 2:
            return actions
        saves: list[Action] = [action for action in actions if isinstance(action, Save)]
        return saves[-1:] + [action for action in actions if not isinstance(action, Save)]
