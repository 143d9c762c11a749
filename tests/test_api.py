"""The public Python API, and the examples in its manual."""

import doctest
import re
import subprocess
import sys

import pytest

import crsd
from tests.support import ROOT

MANUAL = ROOT / "docs/reference/python.md"


def test_the_examples_in_the_manual_run():
    result = doctest.testfile(str(MANUAL), module_relative=False)
    assert result.attempted > 15
    assert not result.failed


@pytest.mark.parametrize("name", crsd.__all__)
def test_each_public_name_exists_and_is_in_the_manual(name):
    assert getattr(crsd, name).__doc__
    assert name in dir(crsd)
    assert re.search(rf"`(crsd\.)?{name}\b", MANUAL.read_text())


def test_other_names_are_not_found():
    with pytest.raises(AttributeError, match="has no attribute 'read_document'"):
        _ = crsd.read_document


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [("import crsd.cli.main", {"numpy", "pydantic"}), ("from crsd import load_cluster, Settings", {"numpy", "typer"})],
)
def test_only_what_is_used_is_imported(code, unwanted):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not unwanted & set(loaded.split())
