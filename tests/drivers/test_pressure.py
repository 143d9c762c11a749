"""Pressure on its way from the kernel and from Proxmox to the leader."""

from dataclasses import replace

import pytest

from crsd.drivers.libvirt.load import LoadMeter
from crsd.drivers.pressure import kernel_pressure
from crsd.model.cluster import Pressure
from tests.drivers.libvirt.test_load import reading
from tests.support import settings

PSI = "some avg10={} avg60=2.88 avg300=1.85 total=10113828\nfull avg10=9.00 avg60=0.00 avg300=0.00 total=0\n"


def write_psi(proc, **files):
    (proc / "pressure").mkdir(exist_ok=True)
    for name, value in files.items():
        (proc / "pressure" / name).write_text(PSI.format(value))


@pytest.mark.parametrize(
    ("files", "pressure"),
    [
        ({"cpu": "45.10", "memory": "0.00", "io": "80.00"}, Pressure(45.1, 0)),
        ({"cpu": "100.02", "memory": "nan"}, Pressure(100, None)),
        ({}, None),
    ],
)
def test_the_kernels_files(tmp_path, files, pressure):
    write_psi(tmp_path, **files)
    assert kernel_pressure(tmp_path) == pressure


def test_libvirt_reports_it_only_for_the_agents_own_machine(tmp_path):
    write_psi(tmp_path, cpu="45.00", memory="3.00")
    (tmp_path / "meminfo").write_text("MemTotal: 1000 kB\n")
    meter = LoadMeter("n1", settings().agent, tmp_path)
    assert meter.sample(reading(0)).node.pressure == Pressure(45, 3)
    assert meter.sample(replace(reading(10), memory={"total": 2000})).node.pressure is None
