"""The client as an asynchronous program uses it."""

import asyncio
import contextlib
from dataclasses import is_dataclass

import pytest
from pydantic import TypeAdapter

from crsd.client import offline, results
from crsd.client.api import Client
from crsd.client.drain import DrainOrdered, DrainWarning, GuestsRemaining, drain
from crsd.demo.state import DemoResult
from crsd.model.errors import InputError
from crsd.replay.result import SimulateResult
from tests.cli.live.stage import Stage, guest
from tests.support import settings

RESULTS = [
    kind
    for module in (results, offline)
    for kind in vars(module).values()
    if is_dataclass(kind) and kind.__module__ == module.__name__
]


@pytest.mark.parametrize("kind", [*RESULTS, DemoResult, SimulateResult])
def test_each_result_has_a_schema_with_all_its_keys(kind):
    schema = TypeAdapter(kind).json_schema(mode="serialization")
    assert set(schema["properties"]) == set(kind.__dataclass_fields__)
    assert schema["description"]


def test_a_drain_reports_its_course_and_warns_only_of_running_containers(tmp_path):
    events = []

    async def operate(stage):
        async with Client(settings(**stage.tables)) as client:
            with pytest.raises(InputError, match="did you mean 'n1'"):
                await drain(client, ["N1"])
            return await drain(client, ["n1"], wait_s=60, notify=events.append), await client.history()

    with contextlib.closing(Stage(tmp_path)) as stage:
        stage.start([guest("ct:1"), guest("ct:2", state="stopped"), guest("ct:3", "n2")])
        result, history = asyncio.run(operate(stage))
    warning = "a running container restarts when it is moved: ct:1"
    assert events[:2] == [DrainWarning(warning), DrainOrdered(planned=2, under_way=0)]
    assert events[-1] == GuestsRemaining(0)
    assert (result.state, result.warnings, result.leaves_guests) == ("done", (warning,), False)
    assert tuple(event for event in events if isinstance(event, results.EndedMigration)) == result.migrations
    assert {one.sid for one in result.migrations} == {one.sid for one in history.migrations} == {"ct:1", "ct:2"}
