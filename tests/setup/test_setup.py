"""`crsd setup` on libvirt hosts."""

import time
from dataclasses import replace

import pytest

from crsd.certs.read import valid_period
from crsd.model.errors import InputError, UnavailableError
from crsd.settings.load import load_settings
from crsd.setup.nodes.facts import Package
from crsd.setup.nodes.site import Site
from tests.setup.world import RELEASE, SHIPPED

THREE = ("setup", "--nodes", "n1,n2,n3")
OLDER = Package("0.9-1~deb12", "old")


def test_it_sets_every_node_up_with_three_candidates(bare):
    done = bare.run("setup", "--nodes", "n2, n1,n3", "--nodes", "192.0.2.4", input="y\n")
    assert done.exit_code == 0
    assert bare.units() == {
        "n1": "agent broker leader web",
        "n2": "agent leader web",
        "n3": "agent leader web",
        "n4": "agent",
    }
    assert done.stdout.index("On n4:\n  record") < done.stdout.index("Go ahead?") < done.stdout.index("] n4: install")
    assert done.stdout.endswith("The console: https://n1:9743/  https://n2:9743/  https://n3:9743/\n")
    settings = load_settings(bare["n2"].config)
    assert (settings.balancer.mode, settings.mqtt.brokers) == ("advise", ("mqtts://n1:8883",))
    hosts = {"n1": "n1", "n3": "n3", "n4": "192.0.2.4"}
    assert settings.agent.libvirt.peers == {name: f"qemu+ssh://root@{host}/system" for name, host in hosts.items()}
    assert (settings.web.listen, settings.web.cert_file) == ("0.0.0.0:9743", "web.crt")
    bare.assert_settled()
    assert bare.json("setup")["changed"] is False


def test_each_secret_is_on_one_node_for_root_alone(world):
    paths = [path for path in world.folder.rglob("*") if path.suffix in (".key", ".token")]
    assert len({path.read_bytes() for path in paths}) == len(paths) == 3 * 5 + 2
    assert {path.stat().st_mode & 0o077 for path in paths} == {0}
    assert not any("PRIVATE KEY" in line for _, line in world.calls)


@pytest.mark.parametrize(
    ("words", "answer", "status"), [(["--dry-run", "--yes"], "y\n", 0), ([], "n\n", 3), ([], "", 3), ([], "\n", 3)]
)
def test_nothing_changes_without_a_yes(bare, words, answer, status):
    done = bare.run(*THREE, *words, input=answer)
    assert (done.exit_code, bare.changes) == (status, [])
    assert "install mosquitto" in done.stdout and "Nothing was changed" in done.stdout


@pytest.mark.parametrize(
    ("facts", "failing", "problem"),
    [
        ({"hypervisor": None}, {}, "n2: has neither Proxmox VE nor a libvirtd"),
        ({"hypervisor": "proxmox"}, {}, "n2: runs proxmox, and this node runs libvirt"),
        ({"clock_s": 0.0}, {}, "n2: its clock is"),
        ({"free_bytes": 1000}, {}, "free, and installing takes"),
        ({"libvirt_uuid": "uuid-n1"}, {}, "n2 and n1 have one host UUID"),
        ({"name": "leader-x"}, {}, "'leader-x' is an identity"),
        ({"ports": frozenset([9743])}, {}, "n2: something listens on port 9743"),
        ({"ports": frozenset([9745])}, {}, "n2: something listens on port 9745"),
        ({"crsd": Package("2", "later", is_newer=True)}, {}, "n2 has crsd 2, later than"),
        ({"active": frozenset(["crsd-agent"])}, {}, "n2 has a crsd that was set up by hand"),
        ({"other_units": frozenset(["etcd.service"])}, {}, "n2: its etcd.service would be restarted"),
        ({}, {"installable etcd": "no such package"}, "n2 cannot install etcd-server: no such package"),
        ({}, {"peer qemu+ssh": "error: Host key verification failed"}, "n2 cannot migrate to n1: `virsh -c URI`"),
        ({}, {"resolve n3": "cannot resolve the name n3"}, "n2 cannot resolve the name n3"),
    ],
)
def test_a_problem_is_found_before_anything_changes(bare, facts, failing, problem):
    bare["n2"].facts, bare["n2"].failing = facts, failing
    result = bare.json(*THREE, "--brokers", 3, status=3)
    assert (result["state"], result["changed"], bare.changes) == ("refused", False, [])
    assert problem in "\n".join(result["problems"])


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "name the nodes, this one too: --nodes n1,"),
        (["--nodes", "n2,n3"], "lacks this node, n1"),
        (["--nodes", ","], "names no node"),
        (["--nodes", "n1,root@n2"], "give 'n2' without a user"),
        (["--nodes", "n1,-oProxyCommand=x"], "is not a host name"),
        (["--nodes", "n1,$(id)"], "is not a host name"),
        (["--nodes", "n1,n2", "--brokers", "3"], "takes 3 nodes that can be set up, not 2"),
        (["--brokers", "2"], "takes 1 or 3"),
        (["--remove", "--nodes", "n2"], "goes only with"),
    ],
)
def test_wrong_words_change_nothing(bare, words, complaint):
    with pytest.raises(InputError) as raised:
        bare.run("setup", "--yes", *words)
    assert complaint in str(raised.value)
    assert bare.changes == []


def test_a_damaged_configuration_is_named_with_its_node(bare):
    bare["n2"].install()
    bare["n2"].config.write_text("[balancer]\nmode = 'atuo'\n")
    with pytest.raises(InputError, match=r"n2:/etc/crsd/crsd.toml: .*balancer.mode"):
        bare.run(*THREE, "--yes")
    assert bare.changes == []


def test_two_runs_cannot_overlap(bare):
    with Site(bare.here.root).alone(), pytest.raises(UnavailableError, match="another `crsd setup`"):
        bare.run(*THREE, "--yes")


def test_a_node_that_is_down_is_named_and_can_be_added_later(bare):
    bare["n3"].is_up = False
    result = bare.json(*THREE, status=3)
    [left_out] = result["left_out"]
    assert (result["state"], left_out["node"], list(bare.units())) == ("incomplete", "n3", ["n1", "n2"])
    assert left_out["reason"].endswith("No route to host. Add it later with `crsd node add n3`")
    bare["n3"].is_up = True
    bare.json("node", "add", "n3")
    assert bare.units()["n3"] == "agent leader web"
    bare.assert_settled()


def test_a_step_that_fails_is_named_and_the_next_run_goes_on_from_it(bare):
    bare["n3"].failing = {"start crsd-agent": "it has failed."}
    with pytest.raises(UnavailableError, match=r"n3: could not start crsd-agent: it has failed\. Mend that"):
        bare.run(*THREE, "--yes")
    bare["n3"].failing = {}
    assert [step["text"] for step in bare.json(*THREE)["steps"]] == ["start crsd-agent", *["start crsd-web"] * 3]


def test_what_the_doctor_finds_is_told_once_with_its_nodes(world):
    for name in ("n2", "n3"):
        world[name].findings = [{"check": "state", "level": "error", "detail": "full \x1b[2J", "fix": "free some"}]
    world.silent = {"leader-n3"}
    done = world.run("setup")
    assert done.exit_code == 3
    assert "state on n2, n3: full \\x1b[2J\n" in done.stdout and "no leader hears leader-n3" in done.stdout


def test_every_run_warns_if_the_agents_cannot_use_roots_way_to_their_peers(world):
    for name in ("n1", "n3"):
        world[name].failing = {"agents_peer": "Host key verification failed"}
    assert [(found["level"], found["nodes"]) for found in world.json("setup")["findings"]] == [
        ("warning", ["n1", "n3"])
    ]


def test_another_mosquitto_keeps_its_port_and_its_package(bare):
    bare.here.packages.add("mosquitto")
    bare.here.facts = {"ports": frozenset([1883, 8883]), "other_units": frozenset(["mosquitto.service"])}
    bare.json(*THREE)
    assert load_settings(bare["n3"].config).mqtt.brokers == ("mqtts://n1:8884",)
    assert b"\nlistener 8884\n" in bare.here.files["broker/mosquitto.conf"]
    bare.here.facts = {"ports": frozenset([1883, 8883, 8884])}
    bare.assert_settled()
    bare.json("setup", "--remove")
    assert bare.here.packages == {"mosquitto"}


def test_a_package_whose_own_service_may_still_run_is_installed_again(bare):
    bare.here.failing = {"install mosquitto": "the power has failed"}
    with pytest.raises(UnavailableError):
        bare.run(*THREE, "--yes")
    bare.here.packages.add("mosquitto")
    bare.here.failing, bare.here.facts = {}, {"other_units": frozenset(["mosquitto.service"])}
    bare.json(*THREE)
    assert ("n1", "install mosquitto") in bare.changes
    bare.assert_settled()


def test_a_token_can_be_appended_as_the_manual_says(world):
    with world["n2"].config.open("a") as file:
        file.write('[[web.tokens]]\nname = "ansible"\nrole = "operator"\ntoken_file = "ansible.token"\n')
    world.json("node", "add", "n4")
    assert [token.name for token in load_settings(world["n2"].config).web.tokens] == ["admin", "ansible"]


def test_the_admins_settings_and_comments_stay_and_reach_new_nodes(bare):
    own = '# Ours.\r\ncluster = "lab"\r\nnode = "n1"\r\n[limits]\r\ncooldown = "2h"  # Why.\r\n'
    own += '[web]\r\nlisten = "127.0.0.1:80"\r\n'
    bare.here.config.write_bytes(b"\xef\xbb\xbf" + own.encode())
    bare.here.config.chmod(0o640)
    assert bare.json(*THREE)["consoles"][0] == "https://127.0.0.1:80/"
    settings = load_settings(bare["n2"].config)
    assert (settings.cluster, settings.limits.cooldown, "node" in settings.model_fields_set) == ("lab", 7200, False)
    assert bare["n2"].config.stat().st_mode & 0o777 == 0o640
    assert b"crsd/v1/lab/" in bare.here.files["broker/acl"]
    bare.json("setup", "--remove")
    assert bare.here.config.read_text().split() == own.split()


def test_three_brokers_and_back(world):
    world.json("setup", "--brokers", 3)
    assert set(world.units().values()) == {"agent broker etcd leader web"}
    settings = load_settings(world["n3"].config)
    assert (len(settings.mqtt.brokers), settings.leader.election) == (3, "etcd")
    assert world["n2"].files["etcd-ca.crt"] != world["n2"].files["ca.crt"]
    world.assert_settled()
    world.json("setup", "--brokers", 1)
    assert world.units()["n2"] == "agent leader web"
    assert not [
        name for node in world.nodes.values() for name in node.files if "etcd" in name and "installed" not in name
    ]
    world.assert_settled()


def test_the_election_does_not_change_while_a_candidate_is_down(world):
    world.json("setup", "--brokers", 3)
    world["n3"].is_up = False
    assert "the candidate n3 is needed" in world.json("setup", "--brokers", 1, status=3)["problems"][0]


def test_the_console_can_be_turned_off(world):
    assert world.json("setup", "--no-web")["consoles"] == []
    assert world.units()["n2"] == "agent leader"
    assert "web" not in world["n2"].config.read_text() and "web.token" not in world["n2"].files
    world.assert_settled()


def test_certificates_are_renewed_near_their_end(world):
    before = world["n2"].files
    end_s = valid_period(before["agent.crt"])[1]
    for node in world.nodes.values():
        node.facts = {"clock_s": end_s - 100 * 86400}
    assert world.json("setup")["steps"] == []
    for node in world.nodes.values():
        node.facts = {"clock_s": end_s - 80 * 86400}
    texts = [step["text"] for step in world.json("setup")["steps"]]
    assert f"renew agent.crt and its key: its last day is {time.strftime('%Y-%m-%d', time.gmtime(end_s))}" in texts
    changed = {name for name, content in world["n2"].files.items() if content != before[name]}
    assert changed == {f"{kind}.{end}" for kind in ("agent", "leader", "operator", "web") for end in ("crt", "key")}
    for node in world.nodes.values():
        node.facts = {}
    world.assert_settled()


@pytest.mark.parametrize("name", ["agent.key", "agent.crt", "ca.crt", "broker/acl"])
def test_a_damaged_file_is_mended(world, name):
    world.here.path(f"/etc/crsd/{name}").write_text("half")
    assert {step["node"] for step in world.json("setup")["steps"]} == {"n1"}
    world.assert_settled()


def test_an_upgrade_stops_at_a_node_that_does_not_come_back(world):
    world.here.crsd = replace(RELEASE, build="newer")
    world["n2"].failing = {"check crsd-leader": "crsd-leader does not run"}
    with pytest.raises(UnavailableError, match=r"n2: could not upgrade crsd from 1\.0-1~deb12 to this build of it"):
        world.run("setup", "--yes")
    assert world["n3"].crsd == RELEASE
    # Nor does it go on from a node that is still ill.
    del world["n2"].running["crsd-leader"]
    world["n2"].failing = {"start crsd-leader": "crsd-leader does not start"}
    with pytest.raises(UnavailableError, match="n2: could not start crsd-leader"):
        world.run("setup", "--yes")
    assert world["n3"].crsd == RELEASE
    world["n2"].failing = {}
    world.json("setup")
    assert world["n3"].crsd == world.here.crsd


def test_a_package_is_not_sent_to_another_system(bare):
    bare["n3"].facts = {"system": "debian 13 amd64"}
    assert "it runs debian 13 amd64" in bare.json(*THREE, status=3)["left_out"][0]["reason"]
    assert bare["n3"].crsd == Package()


def test_a_cluster_made_by_hand_is_only_upgraded_until_it_is_taken_over(bare):
    by_hand = '[mqtt]\nbrokers = ["mqtts://mq"]\n'
    for name in ("n1", "n2", "n3"):
        bare[name].install(RELEASE if name == "n1" else OLDER)
        bare[name].config.write_text(by_hand)
        bare[name].call("start", "crsd-agent", "/run/none")
    bare.json("setup")
    assert [(node, line.split()[0]) for node, line in bare.changes] == [("n2", "install_crsd"), ("n3", "install_crsd")]
    assert bare["n2"].files == {"crsd.toml": by_hand.encode()}
    assert "removes only what it made" in bare.json("setup", "--remove", status=3)["problems"][0]
    bare.json(*THREE, "--take-over")
    bare.assert_settled()
    bare.json("setup", "--remove")
    assert bare["n2"].crsd == RELEASE


def test_it_runs_only_where_the_authority_is(world):
    world.here = world["n2"]
    assert "n1 holds the certificate authority" in world.json("setup", status=3)["problems"][0]
    assert "part of a running cluster" in world.json("setup", "--remove", status=3)["problems"][0]


def test_removal_leaves_the_package_here_and_nothing_elsewhere(world):
    world["n3"].is_up = False
    assert world.json("setup", "--remove", status=3)["left_out"][0]["node"] == "n3"
    assert [line for _, line in world.changes[:2]] == ["stop crsd-leader"] * 2
    assert (world.units(), world["n2"].files, world["n2"].crsd, world["n2"].packages) == ({}, {}, Package(), set())
    assert (list(world.here.files), world.here.crsd) == (["crsd.toml"], RELEASE)
    assert world.here.config.read_text().strip() == SHIPPED.strip()
    assert world.json("setup", "--remove")["changed"] is False
    world.here, world["n3"].is_up, world.silent = world["n3"], True, {"n3"}
    world.json("setup", "--remove")
    assert (world.units(), list(world["n3"].files)) == ({}, ["crsd.toml"])
