import contextlib
import socket

import pytest

from crsd.doctor import notify as doctor
from crsd.model.errors import InputError
from crsd.settings.digest import shared_settings
from crsd.settings.load import parse_settings
from crsd.transport.notify import send
from tests.receivers import webhook
from tests.support import settings
from tests.system.processes import Port


def sent_to(**endpoint):
    own = settings(notify=[endpoint])
    return send(own, own.notify[0], "warning", "title", "body")


def test_the_doctor_sends_only_when_asked_and_says_what_each_endpoint_did():
    with webhook() as good, webhook(403) as refusing, contextlib.closing(Port()) as closed:
        urls = (good.url, refusing.url, f"json://127.0.0.1:{closed.number}/hunter2")
        checked = list(doctor.check(settings(notify=[{"url": good.url}, {"url": "jsno://hunter2"}])))
        assert ([finding.level for finding in checked], good.received) == (["ok", "error"], [])
        tested = list(doctor.send_tests(settings(notify=[{"url": url} for url in urls])))
    assert [(finding.check, finding.level, finding.detail.rpartition(": ")[2]) for finding in tested] == [
        ("notify[0]", "ok", "it has taken a test message"),
        ("notify[1]", "error", "it answers with HTTP status 403"),
        ("notify[2]", "error", "it cannot be reached, does not answer, or refuses the login"),
    ]
    assert [message["title"] for message in good.received] == ["crsd default: a test"]
    assert "hunter2" not in repr(checked + tested)


def test_a_delivery_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr("crsd.transport.notify.DELIVERY_S", 1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert sent_to(url=f"json://127.0.0.1:{mute.getsockname()[1]}?rto=100") == "it did not answer within 1s"


def test_a_url_file_may_have_comments_and_quotes_but_only_one_url(tmp_path):
    file = tmp_path / "notify.url"
    assert sent_to(url_file=str(file)) == f"{file}: cannot be read: No such file or directory"
    with webhook() as hook:
        file.write_text(f'# the chat\r\n"{hook.url}"\r\n\r\n', "utf-8-sig")
        assert (sent_to(url_file=str(file)), len(hook.received)) == ("", 1)
        for text in (f"{hook.url}\n{hook.url}\n", "hunter2", ""):
            file.write_text(text)
            assert sent_to(url_file=str(file)).startswith(f"{file}: must be one Apprise URL")


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        ("json://hunter2", "notify: must be written [[notify]]"),
        (["json://hunter2"], "notify: must be written [[notify]]"),
        ({"url": "json://hunter2"}, "notify: must be written [[notify]]"),
        ([{}], "notify[0]: needs either url or url_file"),
        ([{"url": "json://hunter2", "url_file": "x"}], "notify[0]: needs either url or url_file"),
        ([{"url_file": "json://hunter2"}], "for the URL itself, use url"),
        ([{"url": "hunter2@example.org"}], "notify[0].url: must be one Apprise URL"),
        ([{"url": ["json://hunter2"]}], "notify[0].url: must be one Apprise URL"),
        ([{"uri": "json://hunter2"}], "did you mean 'url'?"),
    ],
)
def test_a_mistake_is_named_without_the_secret(written, complaint):
    with pytest.raises(InputError) as raised:
        parse_settings({"notify": written})
    assert complaint in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_no_dump_or_digest_of_the_settings_tells_of_a_url():
    own, other = (settings(notify=[{"url": url}]) for url in ("json://hunter2", "json://other"))
    assert "hunter2" not in own.model_dump_json() + repr(own)
    assert shared_settings(own) == shared_settings(other) != shared_settings(settings())
