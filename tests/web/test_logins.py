"""Logins with tokens, and with the accounts of a fake Proxmox VE.

Its replies have the form of those that Proxmox VE 9.2 gave. Those for a second factor follow its API schema alone.
"""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote

import pytest
import trustme

from crsd.transport.clock import now
from crsd.web.logins import sessions
from crsd.web.logins.proxmox import TICKET_LIFE_S
from crsd.web.logins.throttle import MOST_TRIES, WINDOW_S, Throttle
from tests.web.served import OPERATOR, VIEWER, bearer, log_in, own_origin, served

AUDIT = {"Sys.Audit": 1, "VM.Audit": 0}
ADMIN = AUDIT | {"VM.Migrate": 1, "Sys.Modify": 0}
PASSWORD = "pä ss&=wort"


class Access(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/api2/json/access/domains":
            return self.reply([{"realm": "pam", "type": "pam"}, {"realm": "pve", "type": "pve", "comment": "Own"}])
        ticket = unquote(self.headers["Cookie"].removeprefix("PVEAuthCookie="))
        return self.reply(self.server.rights.get(ticket.split(":")[1]))

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        user, password = form["username"], form.get("password")
        ticket, challenge = f"PVE:{user}:6B2F8A10::c2ln+/==", f"PVE:!tfa!%7B%22totp%22%3Atrue%7D:6B2F8A10::{user}"
        self.server.renewals += password == ticket
        if user == "careful@pve" and password == PASSWORD:
            return self.reply({"username": user, "ticket": challenge, "NeedTFA": 1})
        is_right = (form.get("tfa-challenge"), password) in (
            (None, PASSWORD),
            (None, ticket),
            (challenge, "totp:123456"),
        )
        return self.reply({"username": user, "ticket": ticket} if is_right and user in self.server.rights else None)

    def reply(self, data):
        self.send_response(500 if self.server.is_down else 401 if data is None else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def proxmox(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "pve-root-ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), Access) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.is_down, server.renewals = False, 0
        server.rights = {
            "root@pam": {"/": ADMIN},
            "careful@pve": {"/": ADMIN},
            "a@example.org@pve": {"/": AUDIT | {"VM.Migrate": 1}},
            "tenant@pve": {"/pool/gold": ADMIN},
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def client(tmp_path, proxmox):
    access = {"url": f"https://127.0.0.1:{proxmox.server_port}", "root": tmp_path}
    with served(tmp_path, agent={"driver": "auto", "proxmox": access}) as made:
        yield made


@pytest.fixture
def clock(monkeypatch):
    """Moves the logins' time on."""
    ahead = [0.0]
    monkeypatch.setattr(sessions, "now", lambda: now() + sum(ahead))
    return ahead.append


def role(client):
    """An order that passes finds no leader here."""
    status = client.post("/api/v1/resume", headers=own_origin(client)).status_code
    return {401: None, 403: "viewer", 503: "operator"}[status]


def test_the_privileges_on_the_root_give_the_role(client):
    assert '<option value="pve">Own</option>' in client.get("/login").text
    for user, realm, expected in (
        ("root", "pam", "operator"),
        (" root@pam ", "pve", "operator"),
        ("a@example.org", "pve", "viewer"),
    ):
        assert log_in(client, username=user, realm=realm, password=PASSWORD).status_code == 303
        assert role(client) == expected


def test_a_refusal_says_why_and_repeats_no_password(client, proxmox):
    for user, password, cause in (
        ("root@pam", "wrong-one", "does not accept this login"),
        ("tenant@pve", PASSWORD, "tenant@pve lacks Sys.Audit and VM.Audit on /"),
    ):
        reply = log_in(client, username=user, password=password)
        assert (reply.status_code, cause in reply.text, password[:5] in reply.text) == (401, True, False)
    proxmox.is_down = True
    reply = log_in(client, username="root@pam", password=PASSWORD)
    assert (reply.status_code, "cannot ask Proxmox VE" in reply.text, role(client)) == (503, True, None)


def test_a_ticket_that_needs_its_second_factor_is_no_login(client):
    page = log_in(client, username="careful@pve", password=PASSWORD).text
    challenge = page.split('name="challenge" value="')[1].split('"')[0]
    assert ("needs a second factor" in page, role(client)) == (True, None)
    wrong = log_in(client, username="careful@pve", challenge=challenge, code="000000")
    assert (wrong.status_code, challenge in wrong.text, role(client)) == (401, True, None)
    log_in(client, username="careful@pve", challenge=challenge, code="123 456")
    assert role(client) == "operator"


def test_a_login_follows_the_account_and_outlasts_an_outage(client, proxmox, clock):
    log_in(client, username="root@pam", password=PASSWORD)
    proxmox.rights["root@pam"] = {"/": AUDIT}
    clock(sessions.RENEW_S)
    assert (role(client), proxmox.renewals) == ("viewer", 1)
    proxmox.is_down = True
    clock(TICKET_LIFE_S - 100)
    assert role(client) == "viewer"
    clock(100)
    assert role(client) is None
    proxmox.is_down = False
    log_in(client, username="root@pam", password=PASSWORD)
    del proxmox.rights["root@pam"]
    clock(sessions.RECHECK_S)
    assert role(client) is None


def test_a_session_ends_in_time_and_with_its_logout(client, clock):
    cookie = log_in(client, token=f" {VIEWER}\n").headers["set-cookie"]
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, VIEWER in cookie, role(client)) == (1, 1, 0, "viewer")
    clock(12 * 3600)
    assert "Your login has expired" in client.get("/advice", follow_redirects=True).text
    log_in(client, token=OPERATOR)
    kept = dict(client.cookies)
    client.post("/logout", headers=own_origin(client))
    client.cookies.update(kept)
    assert role(client) is None


def test_a_login_leads_only_to_the_consoles_own_pages_and_never_from_an_address(client):
    wanted = ("/guests?find=a+b", "//other.example.org", "/\\other.example.org", "https://other.example.org", "/\n")
    led = [log_in(client, token=VIEWER, next=path).headers["location"] for path in wanted]
    assert led == ["/guests?find=a+b", "/", "/", "/", "/"]
    assert "set-cookie" not in client.get("/login", params={"token": OPERATOR}).headers


def test_guessing_is_slowed_but_a_known_script_goes_on(client, clock):
    assert client.get("/api/v1/openapi.json", headers=bearer(VIEWER)).status_code == 200
    tries = [client.get("/api/v1/status", headers=bearer(number)).status_code for number in range(MOST_TRIES + 1)]
    assert tries == [401] * MOST_TRIES + [429]
    for reply in (log_in(client, token=OPERATOR), log_in(client, username="root@pam", password=PASSWORD)):
        assert (reply.status_code, 0 < int(reply.headers["retry-after"]) <= WINDOW_S) == (429, True)
    assert client.get("/api/v1/openapi.json", headers=bearer(VIEWER)).status_code == 200
    clock(WINDOW_S)
    assert log_in(client, token=OPERATOR).status_code == 303


def test_one_account_is_guarded_against_many_addresses():
    throttle = Throttle()
    waits = [throttle.admit((f"from {number}", "as root"), number) for number in range(MOST_TRIES + 1)]
    assert waits == [0] * MOST_TRIES + [WINDOW_S - MOST_TRIES]
    assert throttle.admit(("from 10", "as alice"), 10) == 0
