"""The console, as people use it."""

import csv
import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from crsd.demo.showcase import FAILING, TIED
from tests.web.live.rig import ODD, ODD_NAME
from tests.web.served import OPERATOR, VIEWER

pytestmark = [pytest.mark.system, pytest.mark.console]

PAGES = {
    "/": "Leader\npve1",
    "/advice": "waits for your approval",
    "/nodes": "pve5",
    "/nodes/pve1": "Pressure: tasks wait 9% of the time",
    "/guests": "37 guests",
    "/guests/pg-replica": "the apart rule for the pool databases",
    "/history": "the demo makes every migration of this guest fail",
    "/history/report": "Guests that moved most",
    "/maintenance": "An operator can start one here",
    "/capacity": f"{TIED} vm:131 it is tied to its node",
    "/settings": "the apart rule for the pool databases",
}


def test_a_viewer_sees_every_page_on_a_phone_and_no_way_to_give_an_order(viewer):
    for path, text in PAGES.items():
        viewer.open(path)
        viewer.shows(text)
        viewer.lacks("a[href^='/orders'], form[action^='/orders'] button")
        assert viewer.page.evaluate("document.documentElement.scrollWidth") <= 360, path
    viewer.page.goto("/orders/drain?nodes=pve1")
    viewer.shows("wallboard is a viewer")
    viewer.forgive("403")


def test_advice_is_dismissed_or_approved_in_the_persons_name(tab, rig):
    tab.open("/")
    tab.shows("pve1 is overloaded", "h1")
    tab.follow("Review the advice")
    tab.shows("relieves pve1", "#advice")
    tab.shows("pve1", "#changes")
    tab.follow("Dismiss…")
    tab.confirm("Dismiss", "Dismissed for 1d")
    tab.shows("is dismissed", "#dismissed")
    dismissed = rig.latest_order()

    tab.follow("Approve…")
    approval = tab.page.url
    tab.page.get_by_label("Reason").fill("ticket 42")
    tab.confirm("Approve", "Approved")
    approved = rig.latest_order()
    assert (approved["order"], approved["by"], approved["reason"]) == ("approve", "ansible", "ticket 42")
    assert approved["message"].removeprefix("Approved") not in dismissed["message"]
    rig.until(lambda status: [own.state for own in status.ordered] == ["done"] * len(status.ordered))
    assert rig.places()[approved["sids"][0]] == approved["nodes"][1]
    tab.open(approval)
    tab.shows("no longer advised")
    tab.lacks("#order")


def test_a_guest_is_found_moved_and_pinned_with_the_keyboard_and_back_works(tab, rig):
    tab.open("/")
    tab.page.keyboard.press("/")
    tab.page.keyboard.type("pool:office WIK\n")
    tab.shows("1 of 37 guests")
    tab.page.get_by_role("link", name="wiki").press("Enter")
    tab.shows("Why it stays")
    expect(tab.page.get_by_role("img", name="CPU peaked at")).to_be_visible()
    tab.page.go_back()
    tab.shows("1 of 37 guests")
    tab.page.go_forward()

    tab.page.get_by_label("Where to move it").select_option("pve3")
    tab.press("Move…")
    tab.confirm("Move to pve3", "Ordered vm:107 (wiki)")
    tab.shows("vm:107 on pve3")
    tab.follow("Pin…")
    tab.page.select_option("[name=for]", "3d")
    tab.confirm("Pin", "Pinned vm:107 (wiki) for 3d")
    until = datetime.fromisoformat(rig.api.get("/status").json()["pins"][0]["until"])
    tab.shows(f"{until.astimezone(ZoneInfo('Asia/Kolkata')):%H:%M}", "#in-force")
    tab.follow("Unpin…")
    tab.confirm("Unpin", "Unpinned")
    tab.lacks("#in-force")


def test_a_refusal_gives_the_gates_reason_and_the_way_out(tab, rig):
    tab.open(f"/orders/move?guest=dns-1&node={rig.node_of('dns-2')}")
    tab.shows(re.compile("The gate refuses.*apart.*Choose a node that the rule allows", re.DOTALL), "#refusal")
    tab.lacks("#order")
    tab.open("/orders/move?guest=ldap&node=pve4")
    rig.api.post("/pause").raise_for_status()
    tab.confirm("Move to pve4", re.compile("Refused.*paused"))
    rig.api.post("/resume").raise_for_status()
    assert rig.node_of("ldap") == "pve3"


def test_a_pause_shows_without_a_reload_and_without_losing_what_is_typed(tab, rig):
    tab.open("/")
    tab.follow("Pause…")
    tab.page.select_option("[name=for]", "4h")
    tab.confirm("Pause", "Paused for 4h")
    tab.shows("crsd is paused", "h1")
    tab.follow("Resume…")
    tab.confirm("Resume", "Resumed.")

    tab.open("/settings")
    tab.page.get_by_text("and where each comes from").click()
    line = tab.page.get_by_label("CPU line")
    line.fill("7")
    rig.crsd("pause")
    tab.shows("paused", "#state")
    tab.page.keyboard.type("5%")
    rig.crsd("resume")
    tab.shows("mode advise", "#state")
    expect(line).to_have_value("75%")
    tab.shows("limits.cooldown")


def test_a_drain_says_what_restarts_and_an_undrain_brings_the_guests_back(tab, rig):
    before = rig.places()
    tab.open("/nodes/pve4")
    tab.follow("Drain…")
    tab.shows(re.compile(r"proxy ct:129\s+pve4\s→\spve\d\s+restarts"), "#leaving")
    tab.confirm("Drain", "Draining pve4.")
    tab.shows("It is empty", "#drain")
    tab.follow("Undrain…")
    tab.confirm("Undrain", "guests will return")
    tab.lacks("#drain")
    rig.until(lambda status: not status.migrations and all(own.state != "ordered" for own in status.ordered))
    assert rig.places() == before


def test_a_link_slips_nothing_into_an_order_that_its_page_does_not_show(tab, rig):
    tab.open("/orders/pin?guest=erp&reason=forged&for=1h&dry-run=true")
    tab.confirm("Pin", "Pinned vm:109 (erp):")
    assert (rig.latest_order()["reason"], rig.api.get("/status").json()["pins"][0]["until"]) == ("", None)
    rig.api.post("/unpin", json={"guest": "erp"}).raise_for_status()
    for verb in ("drain", "roll"):
        tab.open(f"/orders/{verb}?nodes=pve4&ceiling=95%25&double_up=true")
        expect(tab.page.get_by_label("Fill other nodes up to")).to_have_value("95%")
        expect(tab.page.get_by_label("share a node")).to_be_checked()


def test_a_drain_or_a_roll_that_lacks_room_is_planned_again_with_leeway(tab, rig):
    rig.api.post("/config", json={"set": {"limits.memory_ceiling": "10%"}}).raise_for_status()
    try:
        for verb, before, after in (("drain", "will stay", "guests will move"), ("roll", "refuse", "has passed")):
            tab.open(f"/orders/{verb}?nodes=pve4")
            tab.shows(before)
            tab.page.get_by_label("Fill other nodes up to").fill("95%")
            tab.press("Plan again")
            tab.page.wait_for_url("**ceiling=95*")
            tab.shows(after)
            tab.lacks("#staying, #refusal")
    finally:
        rig.api.post("/config", json={"unset": ["limits.memory_ceiling"]}).raise_for_status()


def test_a_guest_that_keeps_failing_needs_a_person_who_retries_it(tab, rig):
    assert rig.api.post("/config", json={"set": {"limits.max_attempts": "1"}}).json()["changed"]
    assert rig.api.post("/move", json={"guest": FAILING, "wait": True}).json()["state"] == "failed"
    tab.open("/")
    tab.shows(f"({FAILING}) on pve5 is parked", "#matters")
    tab.follow("To the guest")
    tab.follow("Retry…")
    tab.confirm("Retry", "Released")
    tab.lacks("a[href^='/orders/retry']")
    rig.api.post("/config", json={"unset": ["limits.max_attempts"]}).raise_for_status()


def test_a_roll_is_checked_started_resumed_and_aborted(tab, rig):
    tab.open("/maintenance")
    tab.press("Check and plan…")
    tab.shows(f"{TIED} vm:131 cannot leave")
    tab.lacks("#order")

    rig.units["pve4"].fails = True
    tab.open("/maintenance")
    tab.page.get_by_label("pve4").check()
    tab.press("Check and plan…")
    tab.shows("Every check has passed")
    tab.confirm("Start", "The roll is at pve4")
    tab.shows("apt said no", "#roll-state")
    tab.shows("To the roll", "#drains")
    tab.follow("Resume…")
    tab.confirm("Resume", "The roll is at pve4")
    rig.until(lambda status: status.roll.state == "failed" and rig.units["pve4"].latest_update().mark == "2")
    tab.follow("Abort…")
    tab.confirm("Abort", "aborted")
    tab.shows("was aborted at pve4", "#roll-state")
    status = rig.until(lambda status: not status.migrations)
    assert (status.roll, status.drains, rig.latest_order()["by"]) == (None, (), "ansible")


def test_a_change_of_settings_is_replayed_applied_and_taken_back(tab, rig):
    tab.open("/settings")
    tab.page.get_by_label("CPU line").fill("80")
    tab.press("Review…")
    tab.shows('write "80%"', "#mistake")
    tab.page.go_back()
    tab.page.get_by_label("CPU line").fill("60%")
    tab.press("Review…")
    tab.press("Replay last week")
    tab.shows("With this change", "#trial")
    rows = [row.split("\t") for row in tab.page.locator("#trial tbody tr").all_inner_texts()]
    assert int(rows[0][2]) == 0 < int(rows[2][2])
    tab.confirm("Apply", "balancer.steady.cpu_high")
    shown = rig.api.get("/config").json()["settings"]
    changed = [(own["key"], own["value"], own["by"]) for own in shown if own["source"] == "cluster"]
    assert changed == [("balancer.steady.cpu_high", "60%", "ansible")]
    tab.page.get_by_text("and where each comes from").click()
    tab.follow("Unset…")
    tab.confirm("Apply", "balancer.steady.cpu_high")
    expect(tab.page.get_by_label("CPU line")).to_have_value("80%")


def test_names_tags_and_reasons_stay_text_in_pages_addresses_and_the_csv(tab, rig):
    reason = "@SUM(A1);-2 </td><script>x</script>"
    assert rig.api.post("/move", json={"guest": ODD.sid, "reason": reason, "wait": True}).json()["state"] == "done"
    tab.open("/guests?find=img")
    tab.follow("<b>tag</b>")
    tab.shows("1 of 37 guests")
    tab.follow(ODD_NAME)
    tab.shows(ODD_NAME, "h1")
    tab.follow("Its history")
    tab.shows(reason, "#migrations")
    tab.shows(reason, "#orders")
    tab.lacks("main img, main script")
    with tab.page.expect_download() as download:
        tab.follow("Download CSV")
    (row,) = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert (row["sid"], row["name"], row["by"]) == (ODD.sid, f"'{ODD_NAME}", "ansible")
    assert row["reason"] == "'@SUM(A1);'-2 </td><script>x</script>"


def test_the_history_is_filtered_and_marks_each_move(tab):
    tab.open("/history?node=pve5&outcome=failed&by=ROOT")
    expect(tab.page.locator("#migrations tbody tr")).to_have_count(1)
    tab.shows(FAILING, "#migrations")
    expect(tab.page.locator("#weeks figure")).to_have_count(1)
    tab.open("/history?guest=wiky")
    tab.shows("did you mean 'wiki'?")
    tab.open("/capacity?maxmem=8")
    tab.shows('write "8GiB"')
    tab.open("/nodes/pve9")
    tab.shows("there is no node 'pve9'")
    tab.forgive("404")


def test_a_silent_node_needs_a_person_who_may_forget_it(tab, rig):
    tab.open("/")
    rig.stop("agent pve5")
    try:
        tab.follow("To the node")
        tab.shows("offline", "h1")
        tab.follow("Forget…")
        tab.confirm("Forget", "pve5")
        tab.lacks("#node-pve5")
    finally:
        rig.start_daemon("agent", "pve5").units = rig.units["pve5"]
    tab.shows(re.compile(r"pve5\s.*%", re.DOTALL), "#node-pve5")


def test_it_says_when_the_leader_is_gone_and_recovers_by_itself(tab, rig):
    tab.open("/nodes")
    rig.stop("leader pve1")
    try:
        tab.shows(re.compile(r"No leader answers. These figures are \S+ old"), "#no-leader")
        tab.shows("pve5", "#live")
        assert rig.api.get("/status").status_code == 503
    finally:
        rig.start_daemon("leader", "pve1")
    tab.lacks("#no-leader")
    rig.until(lambda status: [node.state for node in status.nodes] == ["online"] * 5)


def test_it_says_when_the_server_is_gone_and_the_login_has_expired(tab, rig):
    tab.open("/guests?find=web")
    tab.page.locator("main [name=find]").fill("half typ")
    assert rig.web.terminate() == 0
    try:
        tab.shows("The console's server does not answer. This page is from")
    finally:
        rig.web.start()
    tab.shows("Your login has expired")
    tab.forgive("net::ERR_")
    expect(tab.page.locator("main [name=find]")).to_have_value("half typ")
    tab.follow("Log in again")
    tab.page.get_by_label("Token").fill(VIEWER[:-1])
    tab.press("Log in")
    tab.shows("this token is not known")
    tab.forgive("401")
    tab.log_in(OPERATOR)
    tab.shows("3 of 37 guests")
