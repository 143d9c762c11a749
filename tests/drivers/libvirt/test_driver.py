import sys

import pytest

from crsd.drivers.libvirt import library
from crsd.drivers.libvirt.migration import peer_uri
from crsd.model.errors import InputError
from tests.support import settings


def test_a_missing_binding_is_named_with_its_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "libvirt", None)
    with pytest.raises(InputError, match=r"agent\.driver: .*pip install libvirt-python"):
        library.load_library.__wrapped__()


@pytest.mark.parametrize(
    ("node", "uri"),
    [
        ("kvm-2.example.org", "qemu+tls://kvm-2.example.org/system"),
        ("odd one", "qemu+ssh://odd/system"),
        ("kvm2/system?command=x", None),
        ("root@kvm2", None),
        ("-oProxyCommand", None),
    ],
)
def test_a_node_name_fills_in_the_host_and_nothing_else(node, uri):
    options = settings(agent={"libvirt": {"peers": {"odd one": "qemu+ssh://odd/system"}}}).agent.libvirt
    assert peer_uri(options, node) == uri
