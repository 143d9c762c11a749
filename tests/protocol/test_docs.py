"""docs/internals/protocol.md is enough to write an agent from, so it must not drift from the code."""

import json
import re

from crsd.model.words.units import show_size
from crsd.protocol.codec import decode
from crsd.protocol.topics import CHANNELS, Topics
from tests.support import ROOT

PAGE = (ROOT / "docs/internals/protocol.md").read_text()


def keys(data):
    if isinstance(data, dict):
        return {(key, *deeper) for key, value in data.items() for deeper in keys(value) | {()}}
    return {path for item in data for path in keys(item)} if isinstance(data, list) else set()


def test_every_example_is_a_valid_message_of_known_fields():
    examples, topics = re.findall(r"```json (\S+)\n(.*?)```", PAGE, re.DOTALL), Topics("c")
    assert len(examples) >= 7
    for topic, payload in examples:
        message = decode(topics, topics.prefix + topic, payload.encode()).message
        assert keys(json.loads(payload)) <= keys(message.model_dump(mode="json"))


def test_every_topic_is_listed_with_its_qos_and_size():
    rows = re.findall(r"^\| `\w+/[\w-]+/(\w+)\S*` \|.*\| (\d) \| (.*) \|$", PAGE, re.MULTILINE)
    assert rows == [(name, str(channel.qos), show_size(channel.max_bytes)) for name, channel in CHANNELS.items()]
