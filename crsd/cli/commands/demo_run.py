"""Runs the demo's cluster, and watches it through the broker as any operator would."""

import asyncio
import contextlib
import json
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

from rich.console import Console
from rich.live import Live

from crsd.cli.views.demo import DemoView, closing_words
from crsd.cli.views.demo_story import Story
from crsd.cli.views.listing import report_console
from crsd.cli.views.loads import cell
from crsd.client.session import AsyncClient
from crsd.daemon.logs import configure_logging
from crsd.demo.broker import embedded_broker
from crsd.demo.cluster import INTERVAL_S, demo_cluster, demo_settings
from crsd.model.errors import InputError, UnavailableError
from crsd.protocol.operator import Status
from crsd.settings.schema import Credentials, LogSettings, MqttSettings, Settings
from crsd.transport.mqtt import quiet_leftovers


async def run_demo(given: Settings, broker: str | None, duration_s: float, *, as_json: bool) -> Story:
    """Run until the time is up or a signal comes. Of the `given` settings, only the balancer and credentials count."""
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    out = report_console(stderr=as_json)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, stop.set)
    quiet_leftovers(loop)
    configure_logging(LogSettings(level="error"))
    async with contextlib.AsyncExitStack() as held:
        if broker is None:
            mqtt = MqttSettings(brokers=(await held.enter_async_context(embedded_broker()),))
        else:
            mqtt = _other_broker(given.mqtt, broker)
        folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="crsd-demo-")))
        settings = demo_settings(folder, mqtt, given.balancer)
        await held.enter_async_context(demo_cluster(settings))
        story = Story(settings, duration_s, _save_for_operator(settings, folder / "crsd.toml"))
        with _showing(story, out) as show:
            waits = [asyncio.create_task(_watch(story, show)), asyncio.create_task(stop.wait())]
            done, pending = await asyncio.wait(waits, timeout=duration_s, return_when=asyncio.FIRST_COMPLETED)
            # The MQTT client can swallow a cancellation while it connects.
            while pending:
                for task in pending:
                    task.cancel()
                _, pending = await asyncio.wait(pending, timeout=1)
            for task in done:
                task.result()
            story.config_file = None
    if story.status is None and not stop.is_set():
        raise UnavailableError(story.trouble or "the demo ended before its leader was ready: give a longer --duration")
    out.print(closing_words(story))
    return story


def _other_broker(given: MqttSettings, url: str) -> MqttSettings:
    # Simulated figures need no encryption, but a password does.
    anonymous = given.agent == given.leader == given.operator == Credentials()
    try:
        return MqttSettings.model_validate(
            dict(given, brokers=(url,), allow_plaintext=given.allow_plaintext or anonymous)
        )
    except ValueError:
        raise InputError("is not encrypted: use mqtts://, or set mqtt.allow_plaintext", place="--broker") from None


def _save_for_operator(settings: Settings, file: Path) -> Path:
    """A configuration with which the other commands reach this cluster."""
    keys = {"cluster": settings.cluster}
    for name, value in settings.mqtt.model_dump(exclude_none=True).items():
        keys |= (
            {f"mqtt.{name}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {f"mqtt.{name}": value}
        )
    file.write_text(
        "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in keys.items()), "utf-8"
    )
    return file


@contextlib.contextmanager
def _showing(story: Story, out: Console) -> Iterator[Callable[[], None]]:
    """Gives what brings the display up to date: a picture on a terminal, and plain lines anywhere else."""
    view = DemoView(story, plain=out.options.ascii_only)
    if out.is_terminal and not out.is_dumb_terminal:
        with Live(view, console=out, auto_refresh=False, vertical_overflow="crop") as live:
            yield live.refresh
        return

    def print_news() -> None:
        for line in view.news():
            out.print(line)

    out.print(view.introduction(), cell(view.invitation()), sep="\n")
    yield print_news


async def _watch(story: Story, show: Callable[[], None]) -> None:
    began_s = time.monotonic()
    async with AsyncClient(story.settings) as client:
        while True:
            show()
            await asyncio.sleep(INTERVAL_S)
            try:
                status = cast(Status, (await client.ask("status")).status)
                records = (await client.ask("history")).records if status.ready else ()
                story.hear(status, records, time.monotonic() - began_s)
            except UnavailableError as error:
                story.miss(str(error), time.monotonic() - began_s)
