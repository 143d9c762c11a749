"""The references of commands and of settings are those that the code gives."""

import runpy

import pytest

from tests.support import ROOT

GENERATOR = runpy.run_path(str(ROOT / "docs/generate.py"))


@pytest.mark.parametrize("page", GENERATOR["PAGES"], ids=lambda page: page.name)
def test_the_page_is_up_to_date(page):
    assert page.read_text() == GENERATOR["current_text"](page), "run `make docs`"


def test_a_comment_describes_the_keys_below_it():
    sample = '# About the file.\n\n[limits]\n# Two\n# lines.\n#backoff = "5m"\n#timezone = "UTC"\n'
    sample += '\n# A guest.\n#[guests."vm:1"]\n#automation = "never"\n'
    assert [(row.meaning, row.defaults) for row in GENERATOR["sample_rows"](sample)] == [
        ("Two lines.", {"limits.backoff": '`"5m"`', "limits.timezone": ""}),
        ("A guest.", {"guests.NAME.automation": '`"auto"`'}),
    ]
