import json

import pytest
import structlog

from crsd.daemon.logs import configure_logging
from crsd.settings.schema import LogSettings

NASTY = "vm:\x1b[2J\n<0>forged line"


@pytest.fixture
def logged(capsys):
    def log(**settings):
        configure_logging(LogSettings(**settings))
        structlog.get_logger().debug("hidden")
        structlog.get_logger().warning("guest stays", sid=NASTY)
        return capsys.readouterr().err

    yield log
    structlog.reset_defaults()


@pytest.mark.parametrize("format", ["console", "json", "journal"])
def test_a_name_stays_text_on_one_line(logged, format):
    line = logged(format=format)
    assert "guest stays" in line and line[:-1].isprintable()


def test_away_from_a_terminal_the_log_is_json(logged):
    assert json.loads(logged()).items() >= {"event": "guest stays", "level": "warning", "sid": NASTY}.items()


def test_the_journal_gets_the_priority(logged):
    assert logged(format="journal").startswith("<4>guest stays sid=")
