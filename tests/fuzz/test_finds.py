"""Each input on which the fuzzer once broke a target, and those that it starts from. The targets do the asserting."""

from pathlib import Path

import pytest

from tests.fuzz.targets import TARGETS

FINDS = Path(__file__).parent / "finds"


def inputs():
    for target, starts in TARGETS.items():
        for number, data in enumerate(starts):
            yield pytest.param(target, data, id=f"{target.__name__}-start-{number}")
        for path in sorted(FINDS.glob(f"{target.__name__}/*")):
            yield pytest.param(target, path.read_bytes(), id=f"{target.__name__}-{path.name}")


@pytest.mark.parametrize(("target", "data"), list(inputs()))
def test_an_input_is_handled_or_cleanly_refused(target, data):
    target(data)
