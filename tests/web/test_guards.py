"""What the console refuses, and how it fails, before any leader is involved."""

import socket
from urllib.parse import parse_qs, urlsplit

import pytest

from crsd.web import server
from crsd.web.guards import MAX_BODY
from crsd.web.orders import ORDERS
from tests.web.served import OPERATOR, VIEWER, bearer, log_in, own_origin, served

PAGES = ("/", "/advice", "/nodes", "/nodes/n1", "/guests", "/guests/100", "/history", "/history/report")
PAGES += ("/maintenance", "/capacity", "/settings", "/orders/pause")


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    with served(tmp_path_factory.mktemp("web"), web={"hosts": ["Proxy.example.org"]}) as client:
        yield client


@pytest.fixture
def client(console):
    console.cookies.clear()
    return console


def test_without_a_login_there_is_only_the_login_page(client):
    for path in (*PAGES, "/history.csv", "/history/report.html", "/docs", "/nothing"):
        reply = client.get(path, params={"a": "b c"})
        target = urlsplit(reply.headers["location"])
        assert (reply.status_code, target.path, parse_qs(target.query)) == (303, "/login", {"next": [f"{path}?a=b+c"]})
    described = client.get("/api/v1/openapi.json", headers=bearer(VIEWER)).json()["paths"]
    for path, methods in (described | {"/api/v1/openapi.json": ["get"]}).items():
        for method in methods:
            reply = client.request(method, path)
            assert (reply.status_code, "Bearer" in reply.json()["error"]) == (401, True), path
    assert [client.get(path).status_code for path in ("/login", "/static/console.css")] == [200, 200]
    assert client.get("/static/%2e%2e/app.py").status_code == 404


def test_the_description_has_every_fixed_route_and_asks_for_a_token(client):
    paths = client.get("/api/v1/openapi.json", headers=bearer(VIEWER)).json()["paths"]
    routes = {(method, path.removeprefix("/api/v1/")) for path, methods in paths.items() for method in methods}
    questions = ("status", "advice", "history", "capacity", "report", "guests/{guest}")
    orders = "pause resume drain undrain move approve dismiss pin unpin retry roll place"
    assert routes >= {("get", path) for path in questions} | {("post", path) for path in orders.split()}
    assert all(route["security"] == [{"token": []}] for methods in paths.values() for route in methods.values())


def test_every_reply_forbids_framing_and_foreign_content(client):
    for path, headers in (("/login", {}), ("/", {}), ("/api/v1/status", {}), ("/nothing", bearer(VIEWER))):
        sent = client.get(path, headers=headers).headers
        policy = sent["content-security-policy"]
        assert ("default-src 'none'" in policy, "frame-ancestors 'none'" in policy, "unsafe" in policy) == (1, 1, 0)
        assert (sent["x-frame-options"], sent["x-content-type-options"]) == ("DENY", "nosniff")


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:9743", "[::1]:9743", "N1:9743", "proxy.example.org.")),
        *((host, 400) for host in ("other.example.org", "localhost.example.org", "x@localhost", "[", "192.0.2.1", "")),
    ],
)
def test_it_answers_only_to_its_own_names(client, host, status):
    reply = client.get("/login", headers={"Host": host})
    assert (reply.status_code, "web.hosts" in reply.text) == (status, status == 400)


def test_a_cookie_counts_only_from_the_consoles_own_pages(client):
    assert log_in(client, token=OPERATOR).status_code == 303
    foreign = [{}, {"Origin": "null"}, {"Origin": "https://other.example.org"}, {"Origin": "http://127.0.0.1:1"}]
    foreign.append(own_origin(client) | {"Sec-Fetch-Site": "same-site"})
    for path in ("/orders/pause", "/api/v1/pause", "/logout", "/login"):
        assert [client.post(path, headers=headers).status_code for headers in foreign] == [403] * 5
    assert client.post("/api/v1/pause", headers=own_origin(client)).status_code == 503


def test_a_viewer_gives_no_order(client):
    for verb in ORDERS:
        reply = client.post(f"/api/v1/{verb}", headers=bearer(VIEWER), json={})
        assert (reply.status_code, "wallboard is a viewer" in reply.json()["error"]) == (403, True)
        assert client.post(f"/orders/{verb}", headers=bearer(VIEWER)).status_code == 403
    assert client.post("/orders/config/replay", headers=bearer(VIEWER)).status_code == 403


def test_a_large_request_is_refused_however_it_is_sent(client):
    headers = bearer(OPERATOR) | {"Content-Type": "application/json"}
    for content in (b" " * (MAX_BODY + 1), iter([b" " * MAX_BODY, b" "])):
        assert client.post("/api/v1/pause", content=content, headers=headers).status_code == 413


def test_a_client_that_never_finishes_its_request_is_dropped(client, monkeypatch):
    monkeypatch.setattr(server, "REQUEST_S", 0.1)
    head = b"POST /login HTTP/1.1\r\nHost: localhost\r\n"
    form = b"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 9\r\n\r\nt"
    for sent in (b"", head, head + form):
        with socket.create_connection((client.base_url.host, client.base_url.port), 30) as connection:
            connection.sendall(sent)
            assert connection.recv(1) == b""


@pytest.mark.parametrize(
    ("verb", "body", "cause"),
    [
        ("drain", None, "nodes: Field required"),
        ("drain", {"nodes": "n1"}, "nodes: "),
        ("drain", {"nodes": ["n1"], "ceiling": 95}, 'ceiling: a share needs its unit: write "95%"'),
        ("drain", {"nodes": ["n1"], "ceiling": "0.9%"}, "ceiling: is less than one percent"),
        ("drain", [], "the body must be a JSON object"),
        ("pause", {"for": "0s"}, "for: must be longer than 0s"),
        ("pin", {"guest": "db", "until": "2001-01-01"}, "until: 2001-01-01 is in the past"),
        ("pin", {"guest": "db", "for": "1d", "until": "2035-01-01"}, "leave out one of them"),
        ("approve", {}, "give either `ids` or `all`"),
        ("roll", {"run": "true"}, "run: unknown key"),
        ("roll", {"abort": True, "nodes": ["n1"]}, "go with neither"),
        ("place", {"maxcpu": 2, "maxmem": "8"}, "maxmem: a size needs its unit"),
        ("config", {"set": {"balancer.mode": "atuo"}}, "did you mean 'auto'"),
    ],
)
def test_a_mistake_gets_its_cause(client, verb, body, cause):
    reply = client.post(f"/api/v1/{verb}", headers=bearer(OPERATOR), json=body)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]


def test_what_is_no_json_or_no_option_is_named(client):
    as_curl_sends = client.post("/api/v1/pause", headers=bearer(OPERATOR), data={"for": "1h"})
    assert (as_curl_sends.status_code, "Content-Type: application/json" in as_curl_sends.text) == (400, True)
    for query, cause in (("since=30", "needs its unit"), ("sinse=3d", "sinse: unknown key"), ("last=0", "last: ")):
        reply = client.get(f"/api/v1/history?{query}", headers=bearer(VIEWER))
        assert (reply.status_code, cause in reply.json()["error"]) == (400, True)


def test_without_a_leader_the_api_gives_503_and_each_page_says_so(client):
    for reply in (
        client.get("/api/v1/status", headers=bearer(VIEWER)),
        client.post("/api/v1/drain", headers=bearer(OPERATOR), json={"nodes": ["n1"], "dry-run": True}),
    ):
        assert (reply.status_code, "cannot reach the broker" in reply.json()["error"]) == (503, True)
    for path in PAGES:
        while "data-pending" in (page := client.get(path, headers=bearer(OPERATOR))).text:
            pass
        assert (page.status_code, "No leader answers" in page.text) == (200, True), path
