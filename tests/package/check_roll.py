"""A node's own update under real systemd and apt, told in order. `make test-package` runs this.

The cluster is this one node, so its reboot takes the leader and the broker with it.
"""

import contextlib
import json
import shutil
import time

import pytest

from tests.package.container import Container, made_by
from tests.support import wait_for
from tests.system.lab import QEMU_CONF, Machine

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def host(package, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        network = stack.enter_context(contextlib.closing(Machine("n1", 1))).network
        files = {"/etc/hosts": "127.0.0.1 localhost n1\n", "/etc/libvirt/qemu.conf": QEMU_CONF}
        tree = made_by("packaging/make-tree", "hypervisor")
        container = Container(stack, tree, tmp_path_factory.mktemp("roll"), network, files=files)
        shutil.copy(package, container.path("/root/crsd.deb"))
        container.run("dpkg -i crsd.deb; crsd setup --nodes n1 --yes")
        yield container


@pytest.fixture(autouse=True)
def _show_journal(host):
    yield
    print(host.run("journalctl -n 60 -u crsd-agent -u crsd-leader -u crsd-update | cut -c 1-300"))


def roll(host, options=""):
    return json.loads(host.attempt(f"crsd roll --json {options}").stdout)


def test_a_node_is_not_updated_until_its_administrator_allows_that(host):
    assert "does not allow updates" in roll(host)["nodes"][0]["objections"][0]
    host.run("systemctl enable --now crsd-update.path")
    assert host.show("crsd-maintenance.path", "ActiveState") == "active"
    assert roll(host, "--dry-run")["state"] == "planned"


def test_the_shipped_script_fails_where_apts_mirror_is_missing(host):
    host.run("rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] file:/srv/mirror ./' >/etc/apt/sources.list")
    assert "/etc/crsd/update ended with status 100" in roll(host)["summary"]


def test_it_upgrades_and_reboots_and_the_roll_ends_by_itself(host):
    host.run("""mkdir -p probe/DEBIAN /srv/mirror
        for version in 1 2; do
            printf '%s: %s\\n' Package probe Version $version Architecture all Maintainer a Description a >control
            cp control probe/DEBIAN; dpkg-deb -b probe /srv/mirror/$version.deb
            echo 'touch /run/reboot-required' | install /dev/stdin probe/DEBIAN/postinst
        done
        dpkg -i /srv/mirror/1.deb
        (cat control; echo Filename: 2.deb; stat -c 'Size: %s' /srv/mirror/2.deb) >/srv/mirror/Packages
        echo "SHA256: $(sha256sum </srv/mirror/2.deb | cut -c -64)" >>/srv/mirror/Packages
        systemd-run crsd roll --resume""")
    host.follow_reboot()

    def has_ended():
        done = host.attempt("crsd status --json")
        return done.returncode == 0 and (status := json.loads(done.stdout))["ready"] and status["roll"] is None

    wait_for(lambda: time.sleep(5) or has_ended(), "the roll to end", 300)
    assert [(node["state"], node["update"]) for node in roll(host, "--resume")["nodes"]] == [("done", "done")]
    assert host.run("dpkg-query -W -f '${Version}' probe") == "2"
