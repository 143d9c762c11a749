"""`crsd setup` with real systemd, SSH, apt, libvirt and QEMU, told in order. `make test-package` runs this."""

import contextlib
import html
import os
import re
import shutil
import ssl
import subprocess

import httpx
import pytest

from tests.package.container import INSTALL, made_by, manual_block
from tests.package.hosts import ADDRESSES, Hosts
from tests.package.proxmox import as_proxmox
from tests.support import ROOT, wait_for
from tests.system.test_upgrade import RELEASE

pytestmark = pytest.mark.timeout(1800)

THREE = ("n1", "n2", "n3")
VERSION = "dpkg-query -W -f '${Version}' crsd"
INSTALL_FILE = INSTALL.removesuffix(" --no-download")


@pytest.fixture(scope="module")
def released_package(tmp_path_factory):
    """The first release's. `DEB_RELEASED` names one that is built already."""
    if built := os.environ.get("DEB_RELEASED"):
        return built
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(
        ["tar", "-x", "-C", folder], input=subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE]), check=True
    )
    return made_by(folder / "packaging/build-deb", DEB_OUTPUT=str(folder), DEB_EXTRAS="", DEB_REVISION="0")


@pytest.fixture(scope="module")
def hosts(package, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        made = Hosts(stack, tmp_path_factory.mktemp("hosts"))
        shutil.copy(package, made["n1"].path("/root/crsd.deb"))
        yield made


@pytest.fixture(autouse=True)
def _show_journals(hosts):
    yield
    for host in hosts.all.values():
        print(host.run("journalctl -n 30 -u 'crsd-*' | cut -c 1-300"))


def everyone(agents, candidates):
    return dict.fromkeys([*agents, *(f"leader-{name}" for name in candidates)], True)


def assert_sound(hosts, names):
    for name in names:
        assert [found for found in hosts.crsd(name, "doctor")["findings"] if found["level"] != "ok"] == [], name


@contextlib.contextmanager
def browser(hosts, name, authority):
    """On the hosts' network, which leads nowhere else and has no names."""

    def call_by_name(request):
        request.extensions["sni_hostname"] = name

    with (
        hosts.switch.entered(),
        httpx.Client(
            base_url=f"https://{ADDRESSES.get(name, name)}:9743",
            headers={"Host": f"{name}:9743", "Origin": f"https://{name}:9743"},
            verify=ssl.create_default_context(cafile=authority),
            event_hooks={"request": [call_by_name]},
            trust_env=False,
            timeout=120,
        ) as client,
    ):
        yield client


def readable_by(host, unit):
    """The files of crsd's that the service's own process can read, in its mounts and with its groups."""
    pid = host.show(unit, "MainPID")
    status = dict(line.split(":", 1) for line in host.run(f"cat /proc/{pid}/status").splitlines())
    user, group, groups = status["Uid"].split()[0], status["Gid"].split()[0], ",".join(status["Groups"].split())
    inside = f"nsenter -t {pid} -m setpriv --reuid {user} --regid {group} --groups {groups}"
    found = host.attempt(f"{inside} find /etc/crsd /var/lib/crsd* /run/crsd* /run/credentials -type f -readable")
    return set(found.stdout.split())


def leftovers(host):
    return host.run("find /etc /usr /var/lib /var/tmp -name '*crsd*' -prune -print").split()


def test_setup_is_killed_halfway_and_given_again(hosts):
    n1 = hosts["n1"]
    n1.run(f"{INSTALL_FILE} ./crsd.deb; rm crsd.deb")
    n1.run("systemd-run -u mosquitto sleep infinity")
    assert "mosquitto.service would be" in hosts.crsd("n1", "setup --nodes n1,n2,n3 --yes", status=3)["problems"][0]
    n1.run("systemctl stop mosquitto")
    assert hosts.crsd("n1", "setup --nodes n1,n2,n3 --dry-run")["state"] == "planned"
    assert (leftovers(hosts["n2"]), n1.path("/etc/crsd/setup").exists()) == ([], False)
    for number, moment in enumerate(("n2: install crsd", "n2: make leader.crt")):
        n1.run(f"systemd-run -u run{number} -p StandardOutput=file:/root/log{number} crsd setup --nodes n1,n2,n3 --yes")
        log = n1.path(f"/root/log{number}")
        wait_for(lambda: log.exists() and f"] {moment}" in log.read_text(), moment, 600)  # noqa: B023
        n1.run(f"systemctl kill -s KILL run{number}")

    printed = n1.run("echo y | crsd setup --nodes n1,n2,n3")
    print(printed)
    assert "install crsd" not in printed
    assert printed.endswith("The console: https://n1:9743/  https://n2:9743/  https://n3:9743/")
    assert hosts.members("n3") == everyone(THREE, THREE)
    assert hosts.crsd("n2", "status")["mode"] == "advise"
    assert_sound(hosts, THREE)
    assert hosts["n2"].run("dpkg --verify crsd").split()[1:] == ["c", "/etc/crsd/crsd.toml"]
    assert hosts["n1"].show("mosquitto", "ActiveState") == "inactive"
    assert hosts.crsd("n1", "setup")["changed"] is False


def test_the_console_can_read_no_secret_or_state_of_the_daemons(hosts):
    n2 = hosts["n2"]
    n2.run("""chgrp crsd /etc/crsd/crsd.toml; chmod 640 /etc/crsd/crsd.toml
        install -m 640 -g crsd /dev/null /etc/crsd/other.key; systemctl restart crsd-web""")
    public = {f"/etc/crsd/{name}" for name in ("update", "setup/roster.json")}
    public |= set(n2.run("ls -d /etc/crsd/*.crt /etc/crsd/setup/installed/* /run/crsd-setup.lock || true").split())
    own = {"crsd.toml", "operator.key", "operator.password", "web.key", "web.token"}
    assert readable_by(n2, "crsd-web") - public == {f"/run/credentials/crsd-web.service/{name}" for name in own}
    assert {"/etc/crsd/other.key", "/var/lib/crsd/leader.db"} <= readable_by(n2, "crsd-agent")
    n2.run("rm /etc/crsd/other.key")


def test_no_secret_is_shared_logged_or_readable_and_the_broker_is_that_of_the_access_tests(hosts):
    secrets = [
        path for name in THREE for path in hosts[name].path("/etc/crsd").rglob("*") if path.suffix in (".key", ".token")
    ]
    assert len({path.read_bytes() for path in secrets}) == len(secrets) == 17
    assert {(path.stat().st_uid, path.stat().st_mode & 0o777) for path in secrets} == {(0, 0o600)}
    logs = "".join(hosts[name].run("journalctl -o verbose; cat log? || true") for name in THREE)
    assert not any(max(path.read_text().split(), key=len) in logs for path in secrets)
    hosts["n1"].run("""crsd setup --nodes n1,n2,n3 --output out
        for file in acl mosquitto.conf; do cmp {out/n1,}/etc/crsd/broker/$file; done""")


def test_auto_mode_makes_a_real_migration(hosts):
    for guest in ("web1", "web2"):
        hosts.boot("n1", guest, "crsd-apart-web")
    marks = {guest: wait_for(lambda g=guest: hosts.boot_mark(g), "a boot") for guest in ("web1", "web2")}
    wait_for(lambda: hosts.crsd("n1", "status")["broken_rules"], "the guests to be seen")
    assert set(hosts.guests().values()) == {"n1"}
    hosts["n1"].run("crsd config set balancer.mode auto")
    (migration,) = wait_for(lambda: hosts.crsd("n1", "history")["migrations"], "a migration", 400)
    assert (migration["outcome"], hosts.guests()[migration["sid"].removeprefix("vm:")]) == (
        "succeeded",
        migration["target"],
    )
    assert {guest: hosts.boot_mark(guest) for guest in marks} == marks


def test_the_console_serves_every_page_and_asset_from_the_package(hosts):
    token = hosts["n2"].run("cat /etc/crsd/web.token")
    with browser(hosts, "n2", hosts["n2"].path("/etc/crsd/ca.crt")) as client:
        assert client.get("/api/v1/status").status_code == 401
        assert client.get("/api/v1/status", headers={"Authorization": f"Bearer {token}"}).json()["mode"] == "auto"
        assert client.post("/login", data={"token": token}).status_code == 303
        seen, waiting = set(), ["/login", "/"]
        while waiting:
            address = waiting.pop()
            if (path := httpx.URL(address).path) not in seen:
                seen.add(path)
                reply = client.get(address, follow_redirects=True)
                assert (address[0], reply.status_code) == ("/", 200), address
                if "text/html" in reply.headers["content-type"]:
                    links = re.findall(r'(?:href|src)="([^"#?][^"#]*)', reply.text)
                    waiting += [html.unescape(link) for link in links if not link.startswith("data:")]
        pages = {"/advice", "/nodes/n1", "/guests", "/history", "/maintenance", "/capacity", "/settings"}
        assert pages <= seen
        assert {path.rpartition(".")[2] for path in seen if path.startswith("/static/")} == {"css", "js", "svg"}

        # A replay is a process of its own, which the unit's sandbox must allow.
        change = "?set.limits.cooldown=3h"
        assert client.post(f"/orders/config/replay{change}").status_code == 303
        page = wait_for(
            lambda: "<progress" not in (text := client.get(f"/orders/config{change}").text) and text, "a replay", 300
        )
        assert "Both replays" in page, page


def test_with_three_brokers_no_one_machine_stops_it(hosts):
    hosts.crsd("n1", "setup --brokers 3 --yes")
    assert_sound(hosts, THREE)
    for name in THREE:
        assert hosts[name].run("ps -o comm= -C etcd,mosquitto | sort").split() == ["etcd", "mosquitto"]
        assert 'election = "etcd"' in hosts[name].path("/etc/crsd/crsd.toml").read_text()
    hosts.cut("n1")
    wait_for(
        lambda: (known := hosts.members("n2")).get("n3") and not known.get("leader-n1"), "a leader without n1", 180
    )
    assert hosts.crsd("n2", "status")["mode"] == "auto"
    hosts.mend("n1")
    wait_for(lambda: hosts.members("n1") == everyone(THREE, THREE), "n1 to be back", 180)


def test_a_node_is_added_and_a_dead_one_removed(hosts):
    hosts.crsd("n1", "node add n4 --yes")
    assert hosts.members("n4") == everyone(ADDRESSES, THREE)
    hosts.boot("n3", "db")
    assert "still runs" in hosts.crsd("n1", "node remove n3 --yes", status=3)["problems"][0]
    for guest, node in hosts.guests().items():
        hosts[node].run(f"virsh destroy {guest}; virsh undefine {guest}")

    hosts.cut("n3")
    wait_for(lambda: (known := hosts.members("n1")) and not known.get("n3"), "n3 to fall silent", 180)
    hosts.crsd("n1", "node remove n3 --yes")
    left = ("n1", "n2", "n4")
    assert hosts.members("n2") == everyone(left, left)
    assert_sound(hosts, left)

    # It comes back, with its services running and its certificates.
    hosts.mend("n3")
    refusals = [found for found in hosts.crsd("n3", "doctor", status=1)["findings"] if "revoked" in found["detail"]]
    assert refusals
    hosts.crsd("n3", "setup --remove --yes")
    hosts["n3"].run("apt-get -y purge crsd")
    for name in left:
        hosts[name].run("systemctl restart crsd-leader")
    wait_for(lambda: hosts.members("n1") == everyone(left, left), "leaders that have not heard of n3", 180)


def test_a_live_node_is_removed_and_cleaned(hosts):
    hosts.crsd("n1", "node remove n4 --yes")
    assert hosts.members("n2") == everyone(("n1", "n2"), ("n1", "n2"))
    assert leftovers(hosts["n4"]) == []


def test_all_is_removed(hosts):
    hosts.crsd("n1", "setup --remove --yes")
    assert hosts["n1"].run("ls /etc/crsd").split() == ["crsd.toml", "update"]
    hosts["n1"].run("diff --ignore-blank-lines /usr/share/crsd/crsd.toml /etc/crsd")
    hosts["n1"].run("apt-get -y purge crsd")
    for name, host in hosts.all.items():
        assert leftovers(host) == [], name
        assert host.attempt("command -v mosquitto etcd || pgrep crsd").returncode, name


def test_the_first_releases_cluster_is_upgraded_and_then_taken_over(hosts, package, released_package):
    n1 = hosts["n1"]
    n1.run(f"{INSTALL} mosquitto")
    for name in THREE:
        shutil.copy(released_package, hosts[name].path("/root/old.deb"))
        hosts[name].run(f"{INSTALL_FILE} ./old.deb python3-libvirt; echo '10.77.0.1 mq.example.org' >> /etc/hosts")
        peers = '[agent.libvirt]\npeer_uri = "qemu+ssh://root@{node}/system"\n[limits]\ncooldown = "2h"\n'
        hosts[name].path("/etc/crsd/crsd.toml").write_text(
            manual_block("3. Give each machine its files", "toml") + peers
        )
    steps = "".join(
        manual_block(heading, "sh")
        for heading in ("1. Make the certificates", "2. Start the broker", "3. Give each machine its files")
    )
    n1.run(steps.replace("pve", "n").replace("apt install", INSTALL))
    for name in THREE:
        hosts[name].run("systemctl enable --now crsd-agent" + " crsd-leader" * (name != "n3"))
    wait_for(lambda: hosts.members("n1") == everyone(THREE, THREE[:2]), "the first release's cluster", 180)
    n1.run("crsd pause")
    files = "cat /etc/crsd/crsd.toml /etc/crsd/*.crt"
    before, broker = hosts["n2"].run(files), n1.show("mosquitto", "MainPID")

    shutil.copy(package, n1.path("/root/crsd.deb"))
    n1.run(f"{INSTALL_FILE} -o DPkg::Options::=--force-confold ./crsd.deb")
    assert [step["node"] for step in hosts.crsd("n1", "setup --yes")["steps"]] == ["n2", "n3"]
    assert {hosts[name].run(VERSION) for name in THREE} == {n1.run(VERSION)}
    assert (hosts["n2"].run(files), hosts.members("n1")) == (before, everyone(THREE, THREE[:2]))

    hosts.crsd("n1", "setup --nodes n1,n2,n3 --take-over --yes")
    assert (hosts.members("n3"), hosts.crsd("n3", "status")["paused"]) == (everyone(THREE, THREE), True)
    assert re.search(r'"mqtts://n1:8884".*cooldown = "2h"', hosts["n3"].run(files), re.DOTALL)
    hosts.crsd("n1", "setup --remove --yes")
    assert n1.show("mosquitto", "MainPID") == broker


def test_on_a_fake_proxmox_it_needs_no_option(hosts, tmp_path):
    for name in THREE:
        hosts[name].run(
            "cp /usr/share/crsd/crsd.toml /etc/crsd; rm .ssh/known_hosts; echo '127.0.0.1 localhost' > /etc/hosts"
        )
    with as_proxmox(hosts, THREE, tmp_path) as fake:
        before = fake.access
        result = hosts.crsd("n1", "setup --yes")
        assert (result["findings"], hosts.members("n3")) == ([], everyone(THREE, THREE))
        with browser(hosts, httpx.URL(result["consoles"][1]).host, fake.root("n2") / "pve-root-ca.pem") as client:
            page = client.get("/login")
        assert (page.status_code, "password" in page.text) == (200, True)
        hosts["n2"].run("crsd drain n1 --wait")
        assert fake.guests["vm:100"].node != "n1"
        hosts.crsd("n1", "setup --remove --yes")
        assert fake.access == before
