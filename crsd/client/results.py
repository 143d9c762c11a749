"""The leader's answers as `--json` prints them. Scripts depend on these keys, and not on those of the protocol."""

from collections.abc import Iterable
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from crsd.model.moves import Explanation, Refusal, Skipped

if TYPE_CHECKING:
    from crsd.protocol.ledger import Record
    from crsd.protocol.operator import Status

Data = dict[str, Any]


def refusal_as_json(refusal: Refusal | None) -> Data | None:
    return {"reason": str(refusal), "code": refusal.reason, "setting": refusal.setting} if refusal else None


def skipped_as_json(skipped: Iterable[Skipped]) -> list[Data]:
    return [{"sid": entry.sid, "node": entry.node, **(refusal_as_json(entry.refusal) or {})} for entry in skipped]


def records_as_json(records: Iterable["Record"]) -> list[Data]:
    return [
        {
            "id": record.id,
            "time": datetime.fromtimestamp(record.started_at, UTC).isoformat(timespec="milliseconds"),
            **asdict(record.move),
            "duration_s": record.duration_s,
            "outcome": record.outcome,
            "detail": record.detail,
            "imbalance_measured": record.imbalance_measured,
        }
        for record in records
    ]


def status_as_json(status: "Status") -> Data:
    return asdict(status) | {
        "idle": refusal_as_json(status.idle),
        "migrations": [{"id": m.id, **asdict(m.move), "phase": m.phase, "age_s": m.age_s} for m in status.migrations],
        "drains": [asdict(drain) | {"left": skipped_as_json(drain.left)} for drain in status.drains],
        "resting": skipped_as_json(status.resting),
        "refusals": skipped_as_json(status.refusals),
    }


def explanation_as_json(explanation: Explanation, records: Iterable["Record"]) -> Data:
    return asdict(explanation) | {
        "refusal": refusal_as_json(explanation.refusal),
        "targets": [asdict(verdict) | {"refusal": refusal_as_json(verdict.refusal)} for verdict in explanation.targets],
        "migrations": records_as_json(records),
    }
