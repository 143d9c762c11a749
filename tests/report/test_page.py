"""The report's page, and the spans that `--since` takes."""

import time
from datetime import datetime
from html.parser import HTMLParser

import pytest

from crsd.client.report import ReportResult
from crsd.model.totals import DAY_S, Overload
from crsd.protocol.archive import GuestTally, Period, Summary, Tally
from crsd.report.page import report_page
from crsd.report.since import parse_since
from tests.daemon.archive.entries import START, hour, record

HOSTILE = '<script>alert(1)</script>"><img src=x>{{ 7 * 7 }}'


class Page(HTMLParser):
    def __init__(self, summary, cluster="test"):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(report_page(ReportResult.of(summary, cluster, START)))

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def heights(self, style):
        return [float(found["height"]) for tag, found in self.elements if tag == "rect" and found["class"] == style]


def test_other_peoples_text_stays_text_and_the_page_fetches_nothing():
    tally = Tally(1, 1)
    summary = Summary(
        START + DAY_S,
        DAY_S,
        tally,
        periods=(Period(START, tally, hour(START, **{HOSTILE: Overload(60, 1)})),),
        by={HOSTILE: 1},
        guests=(GuestTally("vm:1", HOSTILE, tally),),
        failures=(record(1, outcome="failed", detail=HOSTILE),),
        warnings=(HOSTILE,),
    )
    page = Page(summary, HOSTILE)
    assert page.text.count(HOSTILE) == 7
    assert {"script", "img", "link"}.isdisjoint(tag for tag, _ in page.elements)
    assert not any({"src", "href"} & found.keys() for _, found in page.elements)


def test_bars_are_to_scale():
    periods = (Period(START, Tally(10, 2), hour(START, a=Overload(1800, 1))), Period(START + 5 * DAY_S, Tally(5)))
    page = Page(Summary(START + 9 * DAY_S, DAY_S, Tally(15, 2), periods))
    assert (page.heights("first"), page.heights("bad"), page.heights("warm")) == ([80, 50], [20, 100], [100])


def test_an_empty_report_claims_no_absence_of_overload():
    page = Page(Summary(START + DAY_S, DAY_S, Tally()))
    assert "not known" in page.text
    assert "No guest has moved" in page.text


@pytest.mark.parametrize(
    ("text", "days"), [("30d", 30), ("12h", 0.5), ("2 weeks", 14), ("1y", 365), ("3 Months", 90), ("2 days ago", 2)]
)
def test_a_span(text, days):
    assert time.time() - parse_since(text) == pytest.approx(days * DAY_S, abs=60)


def test_a_date_is_local_unless_it_names_a_zone():
    assert parse_since("2024-03-01 14:30") == datetime(2024, 3, 1, 14, 30).timestamp()
    assert parse_since("1970-01-02T00:00Z") == DAY_S


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("30", '"30d"'), ("-1d", "neither"), ("2024-13-01", "neither"), ("", "neither"), ("9000-01-01", "in the future")],
)
def test_a_wrong_span(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        parse_since(text)
