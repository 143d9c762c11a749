import os

import pytest

from tests.setup.world import World


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """Four libvirt hosts. The first has the package."""
    return World(tmp_path / "world", monkeypatch)


@pytest.fixture
def world(bare):
    """The first three are set up."""
    bare.json("setup", "--nodes", "n1,n2,n3")
    return bare
