"""As a program, hands one message to Apprise. It reads a line of JSON, and prints why it failed, if it did."""

import json
import re
import sys

import apprise

_TYPES = {"critical": "failure", "warning": "warning", "ended": "success"}


def deliver(url: str, level: str, title: str, body: str) -> str:
    """Without a body, only the URL is checked. Apprise's own words may hold parts of it, so none is passed on."""
    sender = apprise.Apprise()
    if not sender.add(url):
        return (
            "Apprise does not know this service, or a part of its URL is missing; a plain webhook is json://HOST/PATH"
        )
    if not body:
        return ""
    result = sender.notify(body, title, _TYPES.get(level, "info"), body_format=apprise.NotifyFormat.TEXT)
    if result:
        return ""
    said = " ".join(entry.message for entry in result.logs())
    if status := re.search(r"\berror=(\d{3})\b", said):
        return f"it answers with HTTP status {status[1]}"
    if "connection error" in said.lower():
        return "it cannot be reached, does not answer, or refuses the login"
    return "it did not take the message"


if __name__ == "__main__":
    print(deliver(**json.loads(sys.stdin.readline())))
