"""Feeds altered copies of real messages to running agents and candidates, none of which may raise.

pydantic parses in Rust, where the fuzzer sees no coverage, so random bytes would hardly ever pass it. The input is
therefore a script: which recent message to take, which values in it to replace, and when to let time pass.
"""

import json
from collections import deque

from crsd.model.errors import InputError
from crsd.protocol.agent import HistoryPart
from crsd.protocol.codec import MessageError, decode, encode
from crsd.protocol.operator import Request
from crsd.protocol.topics import CHANNELS, Envelope
from tests.leader.rig import TOPICS, Rig, vm

VALUES = (
    *(None, True, [], {}, 0, 1, -1, 3, 40, 2000, 2**31, 2**53, 2**62, 2**80, 0.5, 1e-320, 1e6, 1e11, 1e12, 1e308),
    *(float("nan"), "", "a", "b", "c", "x", "vm:0", "vm:1", "vm:9", "ct:1", "node:a", "é/#\n", "x" * 255, "x" * 1000),
    *("running", "stopped", "template", "unknown", "offline", "maintenance", "migrate", "never", "parked"),
    *("succeeded", "failed", "refused", "admit", "hold", "prepare", "commit", "release", "recall"),
    *("status", "history", "explain", "snapshot", "plan", "past", "drain", "undrain", "pause", "retry"),
    *("together", "apart", "nodes", ["a"], ["a", "b", "c"], ["vm:0", "vm:0"], ["vm:1", "vm:9"], ["crsd-pin-x"]),
    *({"a": 1}, {"x": -(2**70)}, {"vm:0": 2**62}, {"result": "unknown"}, {"reason": "memory", "detail": ""}),
    [{"type": "apart", "guests": ["vm:0", "vm:3"]}, {"type": "nodes", "guests": ["vm:2"], "nodes": {"c": 1}}],
)
_HISTORY = HistoryPart.model_validate({"series": {"id": "vm:0", "times": [0, 900], "cpu": [1, 2], "mem": [1e9, 2e9]}})


class Listening(Rig):
    """A cluster in the middle of moving a bundle, which remembers the latest messages of each channel."""

    def __init__(self):
        self.received = {name: deque(maxlen=4) for name in CHANNELS if name != "reply"}
        super().__init__(
            [vm(number, "a", cpu=4.0) for number in range(4)],
            step_s=5.0,
            balancer={"mode": "auto", "steady": {"hold": "0s"}},
            limits={"backoff": "5s", "max_attempts": 1},
            rules=[{"type": "together", "guests": ["vm:0", "vm:1"]}],
        )
        self.failing, self.lose = {"vm:1"}, self._listen
        self.received["past"].append(Envelope("a", _HISTORY))
        for machine in self.machines.values():
            if hasattr(machine, "job_done"):
                machine.job_done = _raising(machine.job_done)
        self.ready().ask("drain", nodes=("a",))
        self.until(lambda: self.started)

    def _listen(self, envelope, listener):
        if listener == "a" and envelope.channel.name in self.received:
            self.received[envelope.channel.name].append(envelope)
        return False

    def request(self, number):
        """A new request that carries a good ticket."""
        self.replies.clear()
        self.send(Envelope("operator-ann", Request(id=f"t-{number}", verb="ticket")))
        ticket = self.replies[0].ticket if self.replies else None
        return Envelope("operator-ann", Request(id=f"r-{number}", verb="plan", ticket=ticket, sid="vm:0", nodes=("b",)))


def _raising(job_done):
    def checked(job, result, now_s):
        if isinstance(result, Exception) and not isinstance(result, InputError):
            raise result
        return job_done(job, result, now_s)

    return checked


def places(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data):
        yield data, key
        if isinstance(value, dict | list) and key != "settings":
            yield from places(value)


def converse(script):
    """Each step takes eight bytes: a channel, a message and a wait, and two places, each with a value."""
    rig = Listening()
    for start in range(0, min(len(script) - 7, 8 * 40), 8):
        channel, choice, *changes = script[start : start + 8]
        name = sorted(rig.received)[channel % len(rig.received)]
        sent = rig.request(start) if name == "request" else rig.received[name][choice % len(rig.received[name])]
        data = sent.message.model_dump(mode="json")
        # An old number would have the message dropped unread.
        if "seq" in data:
            data["seq"] = min(data["seq"] + 10, 2**53)
        elif "version" in data and name == "ledger":
            data["version"][1] = min(data["version"][1] + 10, 2**53)
        for high, low, value in (changes[:3], changes[3:]):
            everywhere = list(places(data))
            holder, key = everywhere[(256 * high + low) % len(everywhere)]
            if value < 2 * len(VALUES):
                holder[key] = json.loads(json.dumps(VALUES[value % len(VALUES)]))
        try:
            envelope = decode(TOPICS, TOPICS.of(sent), json.dumps(data).encode())
        except MessageError:
            continue
        assert decode(TOPICS, TOPICS.of(sent), encode(envelope.message)) == envelope
        rig.send(envelope)
        rig.run(5 * (choice // 64))
    rig.run(20)
