import gzip

import numpy as np
import pytest

from crsd.files.trace import read_trace
from crsd.model.errors import InputError

IDS = ["vm:1", "vm:2", "node:a"]
HEADER = "time,id,cpu,mem,memhost\n"
CLEAN = HEADER + "0,vm:1,0.5,1073741824,2147483648\n0,node:a,1.125,4096,\n1500,vm:1,2,1073741824,\n"
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def with_times(first, second):
    return CLEAN.replace("\n0,", f"\n{first},").replace("\n1500,", f"\n{second},")


SAVED = {
    "clean": CLEAN,
    "gzipped": gzip.compress(CLEAN.encode()),
    "windows": b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
    "old mac": CLEAN.replace("\n", "\r"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": "sep=;\n" + SEMICOLONS,
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("1.125", '"1,125"'),
    "points group digits": SEMICOLONS.replace("1073741824", "1.073.741.824").replace("4096", "4.096"),
    "commas group digits": CLEAN.replace("1500", '"1,500"').replace("2147483648", '"2,147,483,648.00"'),
    "spaces group digits": SEMICOLONS.replace("1073741824", "1\u202f073\u202f741\u202f824"),
    "exponents": SEMICOLONS.replace("4096", "4,096E+03"),
    "header case and units": CLEAN.replace(HEADER, "Time (s), ID ,CPU [cores],Mem,mem_host\n"),
    "column order": "".join(",".join(["x", *line.split(",")[::-1]]) + "\n" for line in CLEAN.splitlines()),
    "empty rows and comments": CLEAN.replace("\n", "\n,,,,\n\n# a note\n"),
    "title": "Auslastung für März;;\n\n".encode("cp1252") + SEMICOLONS.encode(),
    "unsorted": HEADER + "".join(CLEAN.splitlines(keepends=True)[:0:-1]),
    "two files joined": CLEAN + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "short rows": CLEAN.replace(",\n", "\n"),
    "trailing delimiters": HEADER
    + SEMICOLONS.replace(",", ".").replace(";", ",")[len(HEADER) :].replace("48\n", "48,\n"),
    "unix times": with_times(1740837900, 1740839400),
    "iso times": with_times("2025-03-01T14:05:00Z", "2025-03-01T15:30:00+01:00"),
    "local times": with_times("2025-03-01 9:05", "01.03.2025 09:30:00"),
}


def read(tmp_path, content):
    path = tmp_path / "trace.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_trace(path, IDS)


@pytest.mark.parametrize("batch", [1, 1000])
@pytest.mark.parametrize("form", SAVED)
def test_every_way_of_saving_a_trace_gives_the_same_rows(tmp_path, monkeypatch, form, batch):
    monkeypatch.setattr("crsd.files.csv_file.BATCH_ROWS", batch)
    monkeypatch.setattr("crsd.files.csv_file.BATCH_CHARS", batch)
    trace = read(tmp_path, SAVED[form])
    assert np.unique(np.column_stack([trace.times, trace.ids, trace.stats]), axis=0).tolist() == [
        [0, 0, 0.5, 2**30, 2**31],
        [0, 2, 1.125, 4096, 0],
        [1500, 0, 2, 2**30, 0],
    ]
    assert list(trace.times) == sorted(trace.times)


def test_three_decimals_in_plain_csv_are_decimals(tmp_path):
    assert read(tmp_path, HEADER + "0,vm:1,1.125,4096,\n").stats[0, 0] == 1.125


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("1.500;vm:1;0,5;4.096;\n3.000;vm:1;0,5;8.192;", [[1500, 0.5, 4096], [3000, 0.5, 8192]]),
        ("0;vm:1;1,125;4096;\n1,500;vm:1;0,5;4096;", [[0, 1.125, 4096], [1.5, 0.5, 4096]]),
        ("0;vm:1;0.25;4096;\n9;vm:1;0,5;1.073.741.824;", [[0, 0.25, 4096], [9, 0.5, 2**30]]),
    ],
)
def test_the_marks_are_decided_for_the_whole_file(tmp_path, rows, expected):
    trace = read(tmp_path, HEADER.replace(",", ";") + rows)
    assert np.column_stack([trace.times, trace.stats[:, :2]]).tolist() == expected


@pytest.mark.parametrize("odd", ['"0,5",1', "1,1.073.741.824"])
@pytest.mark.parametrize("row", ["0,vm:1,1.125,4096,", "1.500,vm:1,1,4096,", "0,vm:1,1,512.125,"])
def test_one_odd_cell_makes_no_other_a_thousand_times_larger(tmp_path, row, odd):
    with pytest.raises(InputError, match=r"line 2: \w+ '\d+\.\d{3}' is ambiguous in this file, where line 3 has"):
        read(tmp_path, f"{HEADER}{row}\n9,vm:2,{odd},\n")


def test_cores_are_never_taken_as_thousands(tmp_path):
    with pytest.raises(InputError, match=r"line 2: cpu '1\.125' is ambiguous"):
        read(tmp_path, HEADER + "0,vm:1,1.125,1.073.741.824,2.147.483.648\n")


BAD = {
    "unknown id": (CLEAN + "9,vm:22,1,1,\n", "line 5: the id 'vm:22' is not in the cluster file; did you mean 'vm:2'?"),
    "no id": (CLEAN + "9,,1,1,\n", "line 5: id is empty"),
    "missing column": ("Load\ntime,id,mem,memhost\n0,vm:1,1,\n", "line 2: the column 'cpu' is missing"),
    "another unit": (CLEAN.replace(",mem,", ",mem (GiB),"), "line 1: the column 'mem' is missing"),
    "column twice": (CLEAN.replace("memhost", "memhost,CPU"), "line 1: the column 'cpu' appears twice"),
    "no header": (CLEAN.removeprefix(HEADER), "line 1: there is no header"),
    "empty": ("", "there is no header"),
    "no rows": (HEADER, "there are no rows"),
    "ambiguous comma": ("time;id;cpu;mem;memhost\n0;vm:1;1;2,048;\n", "line 2: mem '2,048' is ambiguous"),
    "ambiguous point": ("time;id;cpu;mem;memhost\n\n0;vm:1;1.250;2048;\n", "line 3: cpu '1.250' is ambiguous"),
    "mixed marks": (CLEAN + '9,vm:2,"0,5",1,\n', "line 3: cpu '1.125' is ambiguous"),
    "unquoted decimal comma": (CLEAN + "9,vm:2,0,5,4096,\n", "line 5: 6 cells under 5 headings"),
    "negative": (CLEAN + "9,vm:2,-1,1,\n", "line 5: cpu '-1' is negative"),
    "not a number": (CLEAN + "9,vm:2,nan,1,\n", "line 5: cpu 'nan' is not a number"),
    "percent": (CLEAN + "9,vm:2,50%,1,\n", "line 5: cpu '50%' is not a number"),
    "too large": (CLEAN + "9,vm:2,1,1e999,\n", "line 5: mem '1e999' is too large"),
    "columns exchanged": (CLEAN + "9,vm:2,4294967296,1,\n", "line 5: cpu 4.29497e+09 is too large"),
    "cut off": (CLEAN + "9,vm:2,1", "line 5: mem is empty"),
    "two values": (CLEAN + "0,vm:1,3,1,\n", "line 5: line 2 gives other stats"),
    "day or month first": (with_times("01/02/2025 10:00", 9), "line 2: time '01/02/2025 10:00' is not a clear time"),
    "no such day": (with_times("2025-02-30T10:00", 9), "line 2: time '2025-02-30T10:00' is not a valid time"),
    "mixed times": (with_times(0, "2025-03-01T14:05Z"), "line 4: time '2025-03-01T14:05Z' is a zoned time"),
    "open quote": (CLEAN + '9,"vm:2,1,1,\n' + "9,vm:2,1,1,\n" * 20_000, "line 5: field larger"),
    "truncated gzip": (gzip.compress(CLEAN.encode())[:-12], "cannot be read"),
    "binary": (bytes(range(256)) * 100, "there is no header"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_trace_is_refused_with_file_line_and_cause(tmp_path, fault):
    content, message = BAD[fault]
    with pytest.raises(InputError) as refused:
        read(tmp_path, content)
    assert message in str(refused.value)
    assert refused.value.file == str(tmp_path / "trace.csv")
