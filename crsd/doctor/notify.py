"""The endpoints of notifications."""

import os
from collections.abc import Iterator

from crsd.model.hypervisor import Finding
from crsd.settings.notify import endpoint_name
from crsd.settings.schema import Settings
from crsd.transport.credentials import secret_path
from crsd.transport.notify import check_url, send

_FIX = "correct its URL, as in docs/tasks/be-told.md"


def check(settings: Settings) -> Iterator[Finding]:
    """Whether Apprise can use each URL. Nothing is sent."""
    for number, endpoint in enumerate(settings.notify):
        name = endpoint_name(number)
        file = secret_path(endpoint.url_file, settings) if endpoint.url_file else None
        if file and os.path.lexists(file) and not os.access(file, os.R_OK):
            yield Finding(name, "warning", f"not checked, as this user may not read {file}", "sudo crsd doctor")
        elif error := check_url(settings, endpoint):
            yield Finding(name, "error", error, _FIX)
        else:
            yield Finding(name, "ok", "Apprise knows its service; `crsd doctor --notify` sends a test")


def send_tests(settings: Settings) -> Iterator[Finding]:
    """Send each endpoint a message, as a leader on this machine would."""
    if not settings.notify:
        yield Finding("notify", "error", "there is nobody to tell", "add [[notify]], as in docs/tasks/be-told.md")
    title = f"crsd {settings.cluster}: a test"
    body = f"`crsd doctor --notify` on {settings.node} sent this test. Nothing is wrong."
    for number, endpoint in enumerate(settings.notify):
        if error := send(settings, endpoint, "notice", title, body):
            yield Finding(endpoint_name(number), "error", f"the test was not delivered: {error}", _FIX)
        else:
            yield Finding(endpoint_name(number), "ok", "it has taken a test message")
