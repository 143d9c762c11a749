"""The commented configuration and its manual page have every setting, with the default that the code has."""

import functools
import itertools
import re
import tomllib
from typing import get_args, get_origin

from pydantic import BaseModel

from crsd.settings.load import load_settings, parse_settings
from crsd.settings.schema import Settings
from tests.support import ROOT

SAMPLE = ROOT / "config" / "crsd.toml"
MANUAL = (ROOT / "docs/reference/configuration.md").read_text()


def keys(model, prefix=""):
    for name, field in model.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        table = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, BaseModel)), None)
        if table:
            yield from keys(table, f"{prefix}{name}.{'NAME.' if get_origin(field.annotation) is dict else ''}")
        else:
            yield prefix + name


KEYS = set(keys(Settings))
WITH_DEFAULT = {
    key: default
    for key in KEYS - {"node"}
    if not key.startswith(("nodes.", "guests.", "rules.", "notify.", "web.tokens."))
    and (default := functools.reduce(getattr, key.split("."), Settings())) is not None
}


def values(settings):
    return {key: functools.reduce(getattr, key.split("."), settings) for key in WITH_DEFAULT}


def written(data, key=""):
    if key in KEYS or not isinstance(data, dict | list):
        yield key
    elif isinstance(data, list):
        for item in data:
            yield from written(item, key)
    else:
        for name, item in data.items():
            yield from written(item, f"{key}.{'NAME' if key in ('nodes', 'guests') else name}".removeprefix("."))


def test_the_sample_as_shipped_changes_nothing():
    assert load_settings(SAMPLE) == Settings()


def test_the_sample_has_every_setting_with_its_default():
    data = tomllib.loads(re.sub(r"(?m)^#(?=[a-z\[])", "", SAMPLE.read_text()))
    assert set(written(data)) == KEYS
    assert values(parse_settings(data)) == WITH_DEFAULT


def test_the_manual_has_every_setting_with_its_default():
    rows = {}
    for names, defaults in re.findall(r"(?m)^\| (`.*?`) \| (.*?) \|", MANUAL):
        rows.update(itertools.zip_longest(re.findall(r"`(.*?)`", names), defaults.split("<br>")))
    assert set(rows) == KEYS
    data = tomllib.loads("\n".join(f"{key} = {rows[key].strip('`')}" for key in WITH_DEFAULT))
    assert values(parse_settings(data)) == WITH_DEFAULT


def test_the_examples_in_the_manual_are_valid():
    examples = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    assert examples
    assert all(parse_settings(tomllib.loads(example)) != Settings() for example in examples)
