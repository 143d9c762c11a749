"""Loads libvirt-python, and sets it up once for the process."""

import functools
import os
import threading
from typing import Any

from crsd.model.errors import InputError


@functools.cache
def load_library() -> Any:
    """The `libvirt` module, silenced and with its event loop running. Raises InputError if it is not installed."""
    # The C library reads this as it loads, and would otherwise write its warnings in among our log records.
    os.environ.setdefault("LIBVIRT_LOG_OUTPUTS", f"4:file:{os.devnull}")
    try:
        import libvirt
    except ImportError as error:
        raise InputError(
            f"the libvirt driver needs libvirt-python ({error}): run `apt install python3-libvirt` if crsd came from "
            "its Debian package, or else `apt install gcc pkg-config libvirt-dev python3-dev` and "
            "`pip install libvirt-python` in crsd's environment",
            place="agent.driver",
        ) from None
    # Every error is also raised as an exception; the default handler would print it as well.
    libvirt.registerErrorHandler(lambda _context, _error: None, None)
    libvirt.virEventRegisterDefaultImpl()

    def send_and_answer_keepalives() -> None:
        while True:
            libvirt.virEventRunDefaultImpl()

    threading.Thread(target=send_and_answer_keepalives, name="libvirt-events", daemon=True).start()
    return libvirt
