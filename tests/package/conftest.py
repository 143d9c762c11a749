import os

import pytest

from tests.package.container import made_by


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    """Today's. `DEB` names one that is built already."""
    return os.environ.get("DEB") or made_by("packaging/build-deb", DEB_OUTPUT=str(tmp_path_factory.mktemp("deb")))
