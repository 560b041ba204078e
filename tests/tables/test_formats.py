"""Each format is read, or refused by its name."""

import bz2
import datetime as dt
import gzip
import io
import lzma
import pickle
import tarfile
import zipfile

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rarekin import RarekinError, read_table
from rarekin.tables.read import infer_and_read, read_batches

FRAME = pl.DataFrame(
    {"x": [1.234, None], "town": ["Köln", "Ulm"], "on": [dt.date(2024, 1, 31), None], "y": [0, 1]}
)


def bytes_of(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(**files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tar(file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.csv"))


PACKINGS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zip": lambda content: zipped(**{"README.txt": "Hi", "data/t": content, "__MACOSX/data/._t": "x"}),
}


@pytest.mark.parametrize("packing", PACKINGS)
@pytest.mark.parametrize("kind", ["csv", "ndjson", "parquet", "ipc", "ipc_stream", "excel"])
def test_every_format_in_every_packing(saved, kind, packing):
    content = PACKINGS[packing](bytes_of(getattr(FRAME, f"write_{kind}")))
    assert_frame_equal(read_table(saved(content, "table")), FRAME)


@pytest.mark.parametrize("packing", ["bzip2", "xz", "zip"])
def test_a_packing_that_is_cut_short(saved, packing):
    with pytest.raises(RarekinError, match="damaged"):
        read_table(saved(PACKINGS[packing](FRAME.write_csv().encode())[:-20]))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        *(
            (bytes_of(lambda f, v=v: pd.DataFrame({"x": [1]}).to_stata(f, version=v)), "Stata.*CSV")
            for v in (114, 118)
        ),
        (bytes(12) + b"\xc2\xea\x81\x60\xb3\x14\x11\xcf", "SAS.*CSV"),
        (b"HEADER RECORD*******LIBRARY HEADER RECORD!!!!!!!", "SAS.*CSV"),
        (b"$FL2@(#) SPSS DATA FILE", "SPSS.*CSV"),
        (gzip.compress(b"X\n\0\0\0\x03\0\x04"), "R data.*CSV"),
        (b"+1 1:0.5 7:1\n-1\n-1 qid:3 2:1e-3 # note\n", "LIBSVM.*CSV"),
        (b"SQLite format 3\0", "database"),
        (pickle.dumps([1]), "pickle"),
        (b"\x28\xb5\x2f\xfd\0", "zstd.*Unpack"),
        (bytes_of(tar), "tar archive"),
        (zipped(train="a\n1", test="a\n2"), "zip of 2 files .'train', 'test'"),
        (b'[{"a": 1}]', "is JSON.*JSON Lines"),
        (b'{\n "a": 1\n}', "is JSON.*JSON Lines"),
        (b'{"a": {"0": 1}, "b": {"0": 2}}', "one JSON document"),
        (b'{"a": 1}\n\n{"a": 2\n', "line 3 is no JSON object"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_formats_are_named(saved, content, said):
    with pytest.raises(RarekinError, match=said):
        read_table(saved(content))


@pytest.mark.usefixtures("small_batches")
def test_json_lines_whose_keys_and_types_vary(saved):
    first, last = (
        '{"n": 1, "code": "007", "y": true}\n',
        '{"y": false, "n": NaN, "tags": ["é"], "code": null}\n',
    )
    path = saved(first * 600 + '{"n": "2.5"}\n' + last)
    assert read_table(path, text=["code"]).rows()[-3:] == [
        (1, "007", True, None),
        (2.5, None, None, None),
        (None, None, False, '["é"]'),
    ]
    batches = list(read_batches(path, infer_and_read(path, ids=["code"]).schema.select(["n"])))
    assert len(batches) > 1
    assert (sum(batch.frame["n"].sum() for batch in batches), sum(b.share for b in batches)) == pytest.approx(
        (602.5, 1)
    )
