"""Tells systemd how the service is doing, by the protocol of sd_notify(3)."""

import contextlib
import os
import socket
import time

from crsd.model.words.text import printable


def notify(**fields: object) -> None:
    """Send fields such as READY=1. Does nothing outside systemd."""
    address = os.environ.get("NOTIFY_SOCKET", "")
    if not address.startswith(("/", "@")):
        return
    lines = "\n".join(f"{key}={printable(value)}" for key, value in fields.items())
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.sendto(lines.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


def notify_reloading() -> None:
    notify(RELOADING=1, MONOTONIC_USEC=time.monotonic_ns() // 1000)
