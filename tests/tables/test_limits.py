"""Small files that describe vast tables. Each is read in a process with a cap on memory and CPU time."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import subprocess
import sys
import zipfile

import openpyxl
import polars as pl
import pytest

from rarekin.core import limits

pytest.importorskip("resource")

READER = """
import json, resource, sys, time
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 29, 3 << 29))
from rarekin import RarekinError
from rarekin.tables.read import infer_and_read
for path in sys.argv[1:]:
    try:
        print(json.dumps(f"{len(infer_and_read(path).frame)} rows"), flush=True)
    except RarekinError as error:
        print(json.dumps(str(error)), flush=True)
"""
MEGABYTE = 1 << 20
ARFF_COLUMN = "@attribute a{} real\n"


def repeated(start, piece, times):
    """Gzip members that are joined unpack as one file."""
    return gzip.compress(start) + gzip.compress(piece) * times


def workbook(rows, texts=""):
    """A workbook whose sheet holds this XML."""
    plain, packed = io.BytesIO(), io.BytesIO()
    pl.DataFrame({"a": ["b"]}).write_excel(plain)
    parts = {
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>",
        "xl/sharedStrings.xml": f"<sst>{texts}</sst>",
    }
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, parts.get(name) or old.read(name))
    return packed.getvalue()


def declaring(size, content):
    """The same zip, with a directory that gives its sheet this size."""
    entry = content.rindex(b"xl/worksheets/sheet1.xml") - 46
    return content[: entry + 24] + size.to_bytes(4, "little") + content[entry + 28 :]


def stray_cell():
    book, packed = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"], book.active["XFD1048576"] = "a", 1
    book.save(packed)
    return packed.getvalue()


def parquet(frame):
    packed = io.BytesIO()
    frame.write_parquet(packed)
    return packed.getvalue()


def arff(columns, rows):
    return ("".join(map(ARFF_COLUMN.format, range(columns))) + "@data\n" + rows).encode()


def shared_text():
    rows = "".join(f'<row r="{n}"><c r="A{n}" t="s"><v>0</v></c></row>' for n in range(1, 100_000))
    return workbook(rows, f"<si><t>{'x' * 32_000}</t></si>")


FILES = {
    "columns.csv": (lambda: b"a," * 2_000_000 + b"y\n1,2\n", "number of columns"),
    "classes.csv": (lambda: b"x,y\n" + b"".join(b"1,c%d\n" % n for n in range(5000)), "number of classes"),
    "cell.csv": (lambda: b"x,y\n1,a\n" + b"x" * 100_001 + b",b\n", "line 3.*limit of 100,000 characters"),
    "line.csv.gz": (lambda: repeated(b"x,y\n", b"x" * MEGABYTE, 4000), "line of more than"),
    "quote.csv.gz": (lambda: repeated(b'x,y\n1,"', b"2,a\n" * (MEGABYTE // 4), 4000), "line 2.*limit"),
    "text.csv.bz2": (
        lambda: bz2.compress(b"x,y\n") + bz2.compress((b"x" * 99_000 + b",a\n") * 10) * 30_000,
        "bytes of text",
    ),
    "text.csv.xz": (
        lambda: lzma.compress(b"x,y\n") + lzma.compress((b"x" * 99_000 + b",a\n") * 10) * 30_000,
        "bytes of text",
    ),
    "large.parquet.gz": (lambda: repeated(b"PAR1\x15", bytes(MEGABYTE), 6000), "unpacked size"),
    "keys.jsonl": (lambda: json.dumps(dict.fromkeys(range(30_000), 1)).encode(), "number of columns"),
    "columns.arff": (lambda: arff(limits.COLUMNS + 1, "{}\n"), "limit of 20,000 columns"),
    "sparse.arff": (lambda: arff(10_000, "{}\n" * 1_000_000), "limit of 200,000,000 cells"),
    "dense.arff.gz": (
        lambda: repeated(arff(100, ""), (b"0," * 99 + b"0\n") * 5000, 20_000),
        "limit of 200,000,000 cells",
    ),
    "text.csv.gz": (lambda: repeated(b"x,y\n", (b"x" * 99_000 + b",a\n") * 10, 30_000), "bytes of text"),
    "text.parquet": (
        lambda: parquet(pl.select(x=pl.repeat("x" * 99_000, 200_000, dtype=pl.Categorical), y=1)),
        "bytes of text",
    ),
    "cell.arff": (lambda: b"@attribute a string\n@data\n" + b"x" * 100_001, "limit of 100,000 characters"),
    "cell.parquet": (lambda: parquet(pl.DataFrame({"x": ["x" * 100_001], "y": [1]})), "row 1.*limit"),
    "rows.parquet": (
        lambda: parquet(
            pl.select(pl.repeat(None, 60_000_000, dtype=pl.Boolean).alias(n) for n in "abcdefghij")
        ),
        "number of cells",
    ),
    "stray.xlsx": (stray_cell, "empty cells.*stray cell"),
    "large.xlsx": (lambda: declaring(2 << 30, workbook("")), "unpacked size"),
    "false.xlsx": (lambda: declaring(100, workbook(" " * 20 * MEGABYTE)), "damaged"),
    "text.xlsx": (shared_text, "unpacked size"),
    "widest.csv": (
        lambda: "\n".join(",".join(f"{row}{n}" for n in range(2000)) for row in ("c", "1", "2")).encode(),
        "^2 rows",
    ),
    "longest.csv": (lambda: b"x,y\n1,a\n" + "é".encode() * 100_000 + b",b\n", "^2 rows"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    for name, (content, _) in FILES.items():
        (folder / name).write_bytes(content())
    # Each thread reserves memory, so the cap would otherwise depend on the machine.
    few_threads = os.environ | {"POLARS_MAX_THREADS": "2", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-c", READER, *(folder / name for name in FILES)]
    done = subprocess.run(command, capture_output=True, text=True, env=few_threads)
    found = dict(zip(FILES, map(json.loads, done.stdout.splitlines()), strict=False))
    return {name: found.get(name, f"The reader died: {done.stderr[-500:]}") for name in FILES}


@pytest.mark.parametrize("name", FILES)
def test_only_a_file_past_a_limit_is_refused(outcomes, name):
    assert re.search(FILES[name][1], outcomes[name])
