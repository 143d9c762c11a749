from pathlib import Path

import pytest

from crsd.files.documents import MAX_DEPTH, MAX_FILE_BYTES, read_document
from crsd.model.errors import InputError


def read(tmp_path, name, content):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_document(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("text", ['{\n"name": "узел-東京"\n}\n', '# A comment\nname = "узел-東京"\n'])
def test_reads_any_encoding_and_line_end_under_any_name(tmp_path, encoding, newline, text):
    assert read(tmp_path, "saved.txt", text.replace("\n", newline).encode(encoding)) == {"name": "узел-東京"}


BAD = {
    "empty": ("a.json", " \n", "is empty"),
    "empty pipe": ("saved", "", "is empty"),
    "table of pvesh": ("a.json", "┌────┬──────┐\n│ id │ type │\n", "--output-format json"),
    "cut short": ("a.json", '{"nodes": [', "line 1, column 12: is not valid JSON: Expecting value; is the file cut"),
    "comment": ("a.json", '{\n// why\n"a": 1}', "line 2, column 1: JSON has no comments"),
    "comma": ("a.json", '{"a": [1,\n]}', "no comma before a closing bracket"),
    "key twice": ("a.json", '{"sid": "vm:1", "mem": 1, "mem": 2}', "vm:1: the key 'mem' is given twice"),
    "long number": ("a.json", "[" + "9" * 5000 + "]", "has a number of more than"),
    "latin-1": ("a.toml", "\n# Grüße".encode("latin-1"), "line 2: is not UTF-8 text"),
    "half a character": ("a.toml", "a = 1".encode("utf-16")[:-1], "line 1: is not UTF-16 text"),
    "no quotes": ("a.toml", "[limits]\ncooldown = 5m\n", 'need quotes: cooldown = "..."'),
    "curly quotes": ("a.toml", "mode = “auto”", "line 1, column 8: is not valid TOML: Invalid value; the character"),
    "hard space": ("a.json", '{"a":\xa01}', "the character here is a no-break space"),
    "table twice": ("a.toml", "[a]\n[a]\n", "line 2"),
    "open list": ("a.toml", "a = [\n1,\n", "line 2: is not valid TOML"),
    "deep": ("a.json", "[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1), "nested more than 64"),
    "very deep": ("a.json", "[" * 10**6, "nested more than 64"),
    "deep TOML": ("a.toml", "a = " + "[" * 10**5, "nested more than 64"),
    "deep key": ("a.toml", "a." * 10**6 + "a = 1", "nested more than 64"),
}


@pytest.mark.parametrize(("name", "content", "message"), BAD.values(), ids=BAD)
def test_names_file_place_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError) as raised:
        read(tmp_path, name, content)
    assert str(raised.value).startswith(f"{tmp_path / name}: ")
    assert message in str(raised.value)


def test_nesting_up_to_the_limit_is_read(tmp_path):
    assert read(tmp_path, "a.json", "[" * MAX_DEPTH + "]" * MAX_DEPTH)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than the limit of 256 MiB"):
        read_document(tmp_path / "huge.json")


def test_an_endless_stream_is_refused():
    with pytest.raises(InputError, match="larger than the limit"):
        read_document(Path("/dev/zero"))


@pytest.mark.parametrize(("name", "cause"), [("absent", "No such file"), ("", "Is a directory")])
def test_what_cannot_be_opened(tmp_path, name, cause):
    with pytest.raises(InputError, match=f"cannot be read: {cause}"):
        read_document(tmp_path / name)
