"""Runs blocking calls beside the event loop."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable
from typing import TypeVar

Value = TypeVar("Value")


def aside(call: Callable[[], Value]) -> "asyncio.Future[Value]":
    """Run a call on a thread that the process does not wait for at exit, since a hypervisor may never answer."""
    future = concurrent.futures.Future[Value]()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
