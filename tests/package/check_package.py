"""The Debian package's life under real systemd, told in order. `make test-package` runs this; pytest alone does not.

The container is on the libvirt lab's network, so it can reach the lab's nodes and nothing else.
"""

import contextlib
import json
import re
import shutil

import pytest

from tests.package.container import INSTALL, Container, made_by, manual_block
from tests.support import wait_for
from tests.system.lab import Lab

pytestmark = pytest.mark.timeout(1800)

UNITS = ("crsd-agent", "crsd-leader")


@pytest.fixture(scope="module")
def lab():
    with contextlib.ExitStack() as stack:
        yield Lab(stack)


@pytest.fixture(scope="module")
def host(lab, package, tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    with contextlib.ExitStack() as stack:
        container = Container(stack, made_by("packaging/make-tree"), folder, lab["c1"].network)
        shutil.copy(package, container.path("/root/crsd.deb"))
        yield container


@pytest.fixture(autouse=True)
def _show_journal(host):
    yield
    print(host.run("journalctl -n 80 -u 'crsd-*' -u mosquitto"))


def wait_until_leading(host):
    def status():
        result = host.attempt("crsd status --json")
        return result.returncode == 0 and (found := json.loads(result.stdout))["ready"] and found

    return wait_for(status, "a leader", timeout=180)


def wait_for_status(host, unit, text):
    wait_for(lambda: text in host.show(unit, "StatusText"), f"{unit} to say {text!r}")


def test_it_installs_without_a_network_and_starts_nothing(host):
    assert host.attempt("getent group libvirt").returncode
    host.run(f"{INSTALL} ca-certificates openssh-client procps tzdata && dpkg -i crsd.deb")
    assert host.attempt("command -v pip pip3").returncode
    for unit in UNITS:
        assert (host.show(unit, "ActiveState"), host.show(unit, "UnitFileState")) == ("inactive", "disabled")
    assert host.run("dpkg-query -W -f '${Conffiles}' crsd").startswith("/etc/crsd/crsd.toml ")
    assert "is valid" in host.run("crsd check-config")
    assert json.loads(host.run("crsd demo --duration 20s --json"))["migrations"] > 0
    assert host.run("/usr/lib/crsd/bin/python -c 'import crsd, matplotlib.pyplot' && dpkg --verify crsd") == ""


def test_the_man_page_and_the_completion_know_every_command(host):
    host.run(f"{INSTALL} man-db bash-completion")
    commands = re.findall(r"^  (\S+)", host.run("crsd --help").partition("Commands:")[2], re.MULTILINE)
    page = host.attempt("MANWIDTH=200 man --warnings crsd")
    assert (page.stderr, "doctor" in commands) == ("", True)
    assert [command for command in commands if not re.search(rf"crsd {command}( \w+)? \[OPTIONS]", page.stdout)] == []
    complete = """set +e; . /usr/share/bash-completion/bash_completion; _completion_loader crsd
        COMP_WORDS=(crsd ''); COMP_CWORD=1; $(complete -p crsd | awk '{print $(NF-1)}') crsd; echo ${COMPREPLY[*]}"""
    assert sorted(host.run(complete).split()) == sorted(commands)


def test_the_installed_units_pass_systemds_checks(host):
    for unit in UNITS:
        assert host.run(f"systemd-analyze verify --recursive-errors=no {unit}.service 2>&1") == ""
        host.run(f"systemd-analyze security --threshold=20 {unit}")


def test_a_bad_configuration_fails_the_start_once(host):
    assert host.attempt("systemctl start crsd-agent").returncode
    assert [host.show("crsd-agent", key) for key in ("ActiveState", "ExecMainStatus")] == ["failed", "2"]
    assert "apt install python3-libvirt" in host.journal("crsd-agent")


def test_the_agent_starts_on_proxmox_and_reads_its_files_and_its_token(host):
    host.run("""install -d -m 750 -g www-data /etc/pve
        echo '{"nodename": "n1", "version": 0}' | install -m 640 -g www-data /dev/stdin /etc/pve/.members
        echo 'crsd@pve!agent=0-1' | install -m 600 /dev/stdin /etc/crsd/proxmox-token
        systemctl start crsd-agent""")
    # As the service's own process: in its mounts, with its user and its groups.
    pid = host.show("crsd-agent", "MainPID")
    groups = host.run(f"sed -n 's/^Groups:\\s*//p' /proc/{pid}/status").replace(" ", ",")
    inside = f"nsenter -t {pid} -m setpriv --reuid crsd --regid crsd --groups {groups}"
    assert "nodename" in host.run(f"{inside} cat /etc/pve/.members")
    assert host.run(f"{inside} cat /run/credentials/crsd-agent.service/proxmox-token") == "crsd@pve!agent=0-1"
    assert host.attempt(f"{inside} cat /etc/crsd/proxmox-token").returncode
    host.run("systemctl stop crsd-agent; rm -r /etc/pve /etc/crsd/proxmox-token")


def test_both_start_without_a_broker_and_the_agent_reaches_a_libvirt_installed_later(host):
    host.run(f"{INSTALL} python3-libvirt libvirt-daemon-system && systemctl enable --now crsd-agent crsd-leader")
    for unit in UNITS:
        assert host.run(f"ps -o user= -p {host.show(unit, 'MainPID')}") == "crsd"
        wait_for_status(host, unit, "no broker is connected")
    wait_for(lambda: "hypervisor answers" in host.journal("crsd-agent"), "libvirtd to let the agent in")
    leader = f"nsenter -t {host.show('crsd-leader', 'MainPID')} -m"
    assert host.attempt(f"{leader} test -e /run/libvirt/libvirt-sock").returncode


def test_the_manuals_set_up_gives_a_sound_cluster(host):
    # This one machine is every host that the manual names.
    host.run(f"{INSTALL} mosquitto; echo '127.0.0.1 localhost n1 mq.example.org' > /etc/hosts")
    certificates = manual_block("1. Make the certificates", "sh").replace("pve", "n")
    host.run(certificates + manual_block("2. Start the broker", "sh").replace("apt install", INSTALL))
    host.run("cp crsd-pki/nodes/n1/* /etc/crsd; cp crsd-pki/operators/alice/* /etc/crsd")
    host.path("/etc/crsd/crsd.toml").write_text(manual_block("3. Give each machine its files", "toml"))
    host.run("systemctl restart crsd-agent crsd-leader")
    assert wait_until_leading(host)["mode"] == "advise"
    # The container has libvirt but no QEMU, and that is all there is to find.
    report = host.run("crsd doctor")
    assert report.endswith("0 errors, 1 warning.") and "apt install qemu-system-x86" in report, report
    # A question is answered by a forked worker, which the unit's sandbox must allow.
    assert "No moves" in host.run("crsd plan")
    wait_for_status(host, "crsd-leader", "leading in mode advise")


def test_a_reload_applies_a_good_file_and_fails_on_a_bad_one(host):
    config, pids = host.path("/etc/crsd/crsd.toml"), [host.show(unit, "MainPID") for unit in UNITS]
    good = config.read_text() + '[balancer]\nmode = "rules"\n'
    config.write_text(good.replace('"rules"', '"rulez"'))
    assert host.attempt("systemctl reload crsd-leader").returncode
    assert "rulez" in host.journal("crsd-leader")
    config.write_text(good)
    host.run("systemctl reload crsd-agent crsd-leader")
    wait_for_status(host, "crsd-leader", "leading in mode rules")
    assert [host.show(unit, "MainPID") for unit in UNITS] == pids


def test_systemd_restarts_a_daemon_that_dies_or_hangs_and_no_other(host):
    host.run("systemctl kill -s KILL crsd-leader; systemctl kill -s STOP crsd-agent")
    for unit in UNITS:
        wait_for(lambda u=unit: host.show(u, "NRestarts") == "1" and host.show(u, "SubState") == "running", unit, 240)
    assert "Watchdog timeout" in host.journal("crsd-agent")
    assert "Watchdog timeout" not in host.journal("crsd-leader")


def test_an_upgrade_keeps_settings_state_and_a_running_migration(host, lab):
    digests, config = lab.boot("n1", "web"), host.path("/etc/crsd/crsd.toml")
    libvirt = '[agent]\ninterval = "2s"\n[agent.libvirt]\nuri = "{}"\npeer_uri = "{}"\n'
    second = 'node = "n2"\nstate_dir = "/root/n2"\n' + config.read_text().replace('"agent.', '"/root/n2/agent.')
    second += libvirt.format(lab["n2"].peer_uri, lab["n1"].peer_uri).replace("[agent]", '[agent]\nlisten = ""')
    host.path("/root/n2.toml").write_text(second)
    config.write_text(edited := config.read_text() + libvirt.format(lab["n1"].peer_uri, lab["n2"].peer_uri))
    host.run("""cp -r crsd-pki/nodes/n2 n2; systemd-run -u crsd-n2 crsd agent --config /root/n2.toml
        systemctl restart crsd-agent crsd-leader
        dpkg-deb -R crsd.deb next; sed -i '/^Version:/s/$/+next/' next/DEBIAN/control
        dpkg-deb -Znone -b next next.deb""")
    wait_for(lambda: len(wait_until_leading(host)["nodes"]) == 2, "both nodes")
    # Unpacking can outlast the migration, so it comes first. It leaves the services alone.
    pids = {host.show(unit, "MainPID") for unit in UNITS}
    host.run("dpkg --unpack next.deb")
    assert {host.show(unit, "MainPID") for unit in UNITS} == pids
    lab.hold("web")
    host.run("crsd drain n1")
    wait_for(lab["n1"].sending, "the migration to begin")
    host.run("dpkg --configure crsd")
    assert [host.show(unit, "SubState") for unit in UNITS] == ["running"] * 2
    assert pids.isdisjoint(host.show(unit, "MainPID") for unit in UNITS)
    assert "migration goes on without the agent" in host.journal("crsd-agent")
    lab.hurry()

    wait_until_leading(host)
    (migration,) = wait_for(lambda: json.loads(host.run("crsd history --json"))["migrations"], "the outcome")
    assert (migration["sid"], migration["outcome"], lab["n2"].starts("web")) == ("vm:web", "succeeded", 1)
    lab.assert_intact(digests)
    assert [drain["node"] for drain in wait_until_leading(host)["drains"]] == ["n1"]
    assert config.read_text() == edited


def test_removal_stops_the_services_and_keeps_what_a_new_install_needs(host):
    host.run("systemctl stop crsd-n2; dpkg -r crsd")
    assert host.attempt("pgrep -u crsd").returncode
    host.run("test ! -e /usr/lib/crsd -a -e /etc/crsd/crsd.toml -a -e /var/lib/crsd/leader.db; dpkg -i next.deb")
    assert [drain["node"] for drain in wait_until_leading(host)["drains"]] == ["n1"]


def test_a_purge_leaves_only_the_operators_own_keys(host):
    host.run("dpkg -P crsd")
    left = host.run("find / -xdev -name '*crsd*' | grep -v -e ^/root/ -e ^/etc/mosquitto/ -e ^/var/cache/man/")
    assert left.split() == ["/etc/crsd"]
    assert {path.suffix for path in host.path("/etc/crsd").iterdir()} == {".crt", ".key"}
