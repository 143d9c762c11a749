"""Runs the demo's cluster, and watches it through the broker as any operator would."""

import asyncio
import contextlib
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import tomli_w

from crsd.client.api import Client
from crsd.daemon.logs import configure_logging
from crsd.demo.broker import embedded_broker
from crsd.demo.cluster import INTERVAL_S, demo_cluster, demo_settings
from crsd.demo.state import DemoState
from crsd.model.errors import InputError, UnavailableError
from crsd.settings.schema import Credentials, LogSettings, MqttSettings, Settings
from crsd.transport.mqtt import quiet_leftovers

Display = Callable[[DemoState], contextlib.AbstractContextManager[Callable[[], None]]]
"""Opens a display of the state, and gives what brings it up to date."""


async def run_demo(given: Settings, broker: str | None, duration_s: float, display: Display) -> DemoState:
    """Run until the time is up or a signal comes. Of the `given` settings, only the balancer and credentials count."""
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, stop.set)
    quiet_leftovers(loop)
    configure_logging(LogSettings(level="error"))
    async with contextlib.AsyncExitStack() as resources:
        if broker is None:
            mqtt = MqttSettings(brokers=(await resources.enter_async_context(embedded_broker()),))
        else:
            mqtt = _other_broker(given.mqtt, broker)
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="crsd-demo-")))
        settings = demo_settings(folder, mqtt, given.balancer)
        await resources.enter_async_context(demo_cluster(settings))
        state = DemoState(settings.cluster, duration_s, _save_for_operator(settings, folder / "crsd.toml"))
        with display(state) as show:
            waits = [asyncio.create_task(_watch(settings, state, show)), asyncio.create_task(stop.wait())]
            done, pending = await asyncio.wait(waits, timeout=duration_s, return_when=asyncio.FIRST_COMPLETED)
            # The MQTT client can swallow a cancellation while it connects.
            while pending:
                for task in pending:
                    task.cancel()
                _, pending = await asyncio.wait(pending, timeout=1)
            for task in done:
                task.result()
            state.config_file = None
    if state.status is None and not stop.is_set():
        raise UnavailableError(state.error or "the demo ended before its leader was ready: give a longer --duration")
    return state


def _other_broker(given: MqttSettings, url: str) -> MqttSettings:
    # Simulated stats need no encryption, but a password does.
    anonymous = given.agent == given.leader == given.operator == Credentials()
    try:
        return MqttSettings.model_validate(
            dict(given, brokers=(url,), allow_plaintext=given.allow_plaintext or anonymous)
        )
    except ValueError:
        raise InputError("is not encrypted: use mqtts://, or set mqtt.allow_plaintext", place="--broker") from None


def _save_for_operator(settings: Settings, file: Path) -> Path:
    """A configuration with which the other commands reach this cluster."""
    tables = {"cluster": settings.cluster, "mqtt": settings.mqtt.model_dump(mode="json", exclude_none=True)}
    file.write_text(tomli_w.dumps(tables), "utf-8")
    return file


async def _watch(settings: Settings, state: DemoState, show: Callable[[], None]) -> None:
    began_s = time.monotonic()
    async with Client(settings) as client:
        while True:
            show()
            await asyncio.sleep(INTERVAL_S)
            try:
                status = await client.status()
                history = (await client.history()).migrations if status.ready else ()
                state.update(status, history, time.monotonic() - began_s)
            except UnavailableError as error:
                state.fail(str(error), time.monotonic() - began_s)
