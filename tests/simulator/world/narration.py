"""One readable line for each action and message in a trace."""

from crsd.actions import Action, AskEtcd, Job, LogLine, Migrate, Save
from crsd.protocol.agent import Command, Entry, Info, Result, Stats
from crsd.protocol.base import Message
from crsd.protocol.ledger import Lease, Ledger, Presence, Version
from crsd.protocol.operator import Reply, Request
from crsd.protocol.topics import Envelope


def describe(action: Action) -> str:
    match action:
        case Envelope():
            return _message(action.message) + (f" -> {action.to[0]}" if action.to else "")
        case LogLine():
            return f"log: {action.event} " + " ".join(f"{key}={value!r}" for key, value in action.fields.items())
        case Save():
            return f"saves its {type(action.document).__name__.lower()}"
        case Migrate():
            return f"{'recovers' if action.recover else 'migrates'} {action.migration.id} {action.migration.sid}"
        case Job():
            return f"runs a job: {action.name}"
        case AskEtcd():
            return f"asks etcd to {'grant' if action.lease_id is None else 'renew'} the key"
        case _:
            return type(action).__name__


def _message(message: Message) -> str:
    match message:
        case Stats():
            journal = " ".join(map(_entry, message.journal))
            return f"stats #{message.seq} epoch {message.epoch} {message.trouble or message.revision} {journal}"
        case Info():
            guests = " ".join(guest.sid + (f"[{guest.lock}]" if guest.lock else "") for guest in message.guests)
            return f"info {message.revision} {guests}"
        case Lease():
            return f"{'claim' if message.claim else 'heartbeat'} #{message.seq} epoch {message.epoch}"
        case Presence():
            return f"presence {_version(message.ledger)} {message.trouble}"
        case Ledger():
            migrations = [f"{key} {f.move.sid}" for key, f in message.flights.items()]
            roll = f" {message.roll.state} roll: {message.roll.node.name} {message.roll.step}" if message.roll else ""
            orders = f"paused={message.paused} {list(message.draining)}{roll}"
            return f"ledger {_version(message.version)} {orders} {migrations}"
        case Command(errand=str(errand)):
            return f"errand {errand} {message.id}"
        case Command():
            return f"{message.step} {message.id} epoch {message.epoch} {message.sid}"
        case Result():
            said = _entry(message.entry) if message.entry else message.refusal or "yes"
            return f"answer to {message.step} {message.id}: {said}"
        case Request():
            return f"request {message.id} {message.verb} {message.sid or ' '.join(message.nodes)}"
        case Reply():
            return f"reply {message.id} {message.state} {message.status.summary if message.status else message.text}"
        case _:
            return type(message).__name__


def _entry(entry: Entry) -> str:
    return f"{entry.migration.id}={entry.outcome.result if entry.outcome else 'running'}"


def _version(version: Version) -> str:
    return f"{version.epoch}.{version.sequence}"
