import csv
import datetime as dt
import subprocess
import sys
from decimal import Decimal

import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from rarekin import RarekinError, RarekinWarning, read_table
from rarekin.tables.write import check_output, table_writer
from tests.tables.writing_whole import write_table

FORMATS = ["a.csv", "a.tsv", "a.csv.gz", "a.parquet", "a.xlsx"]
FRAME = pl.DataFrame(
    {
        "id": ["007", 'a,"b"\tc', "é"],
        "p": [0.25, 1e-300, None],
        "on": [dt.date(2024, 1, 31), None, dt.date(2024, 2, 1)],
        "at": [dt.datetime(2024, 1, 31, 5, 6, 7), None, None],
        "new": [True, False, None],
    }
)
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1"]
HARMLESS = ["-1", "+2.5", "-", "a=b", "007", "http://example.org", "<r>&</r>", "1e5"]


@pytest.mark.parametrize("name", FORMATS)
def test_batches_are_read_back_as_one_table(tmp_path, name):
    with table_writer(tmp_path / name) as write:
        write(FRAME[:1])
        write(FRAME.clear())
        write(FRAME[1:])
    assert_frame_equal(read_table(tmp_path / name, ids=["id"]), FRAME, check_exact=True)
    assert [path.name for path in tmp_path.iterdir()] == [name]


ODD = {
    "duration": (pl.Series([dt.timedelta(days=70, seconds=1.5), dt.timedelta(hours=-1)]), None),
    "time": (pl.Series([dt.time(1, 2, 3), dt.time(0)]), None),
    "early": (pl.Series([dt.date(1, 1, 1), dt.date(1899, 12, 31), dt.date(9999, 12, 31)]), None),
    "long": (pl.Series([2**62 + 1, 7]), None),
    "zoned": (
        pl.Series([dt.datetime(2024, 1, 1, 9)]).dt.replace_time_zone("Asia/Tokyo"),
        ["2024-01-01 09:00:00+09:00"],
    ),
    "decimal": (pl.Series([Decimal("12345678901234567.25")]), ["12345678901234567.25"]),
    "int128": (pl.Series([2**100], dtype=pl.Int128), [str(2**100)]),
    "bytes": (pl.Series([b"\x00\xff"]), ["00ff"]),
    "list": (pl.Series([[1, 2]]), ["[1, 2]"]),
}


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet"])
@pytest.mark.parametrize("kind", ODD)
def test_no_type_loses_its_values(tmp_path, name, kind):
    values, as_text = ODD[kind]
    write_table(pl.DataFrame({"n": 1, "x": values}), tmp_path / name)
    if name == "a.parquet":
        assert pl.read_parquet(tmp_path / name)["x"].equals(values, check_dtypes=True)
    else:
        found = read_table(tmp_path / name, ids=["x"] if as_text else [])["x"]
        assert found.to_list() == (as_text or values.to_list())


def test_a_parquet_column_holds_the_values_of_every_batch(tmp_path):
    rows = [(1, dt.date(2024, 1, 1), None), (1.5, dt.datetime(2024, 1, 1, 5), "a")]
    with table_writer(tmp_path / "a.parquet") as write:
        for row in rows:
            write(pl.DataFrame([row], orient="row"))
    assert pl.read_parquet(tmp_path / "a.parquet").rows() == [(1, dt.datetime(2024, 1, 1), None), rows[1]]


def test_standard_output(capsysbinary):
    write_table(pl.DataFrame({"é": [1], "b": ["x,y"]}), None)
    assert capsysbinary.readouterr().out == 'é,b\n1,"x,y"\n'.encode()


def test_formulas_are_neutralised_in_csv_unless_kept(tmp_path):
    def written(**options):
        write_table(pl.DataFrame({"=id": FORMULAS + HARMLESS, "n": -1}), tmp_path / "a.csv", **options)
        with (tmp_path / "a.csv").open(newline="") as file:
            return [row[0] for row in csv.reader(file)]

    with pytest.warns(RarekinWarning, match="8 cells.*keep_formulas"):
        assert written() == [f"'{text}" for text in ["=id", *FORMULAS]] + HARMLESS
    assert written(keep_formulas=True) == ["=id", *FORMULAS, *HARMLESS]


def test_text_stays_text_in_excel(tmp_path):
    texts = ["=1+1", "{=A1}", *HARMLESS]
    write_table(pl.DataFrame({"=id": texts}), tmp_path / "a.xlsx")
    cells = [row[0] for row in openpyxl.load_workbook(tmp_path / "a.xlsx").active]
    assert [cell.value for cell in cells] == ["=id", *texts]
    assert {(cell.data_type, cell.hyperlink) for cell in cells} == {("s", None)}


@pytest.mark.parametrize(
    "frame", [pl.DataFrame({"a": ["x" * 40_000]}), pl.select(a=pl.int_range(1 << 20))], ids=["cell", "rows"]
)
def test_what_excel_cannot_hold_is_refused(tmp_path, frame):
    with pytest.raises(RarekinError, match="holds at most"):
        write_table(frame, tmp_path / "a.xlsx")
    assert not list(tmp_path.iterdir())


def test_an_unknown_extension(tmp_path):
    with pytest.raises(RarekinError, match=r"can't write \.json"):
        check_output(tmp_path / "a.json")


WRITER = """
import sys, polars as pl
from rarekin import RarekinError
from rarekin.tables.write import table_writer
frames = list(pl.select(a=pl.int_range(8000).hash().cast(pl.String)).iter_slices(500))
"""


@pytest.fixture
def old_files(tmp_path):
    for name in FORMATS:
        (tmp_path / name).write_bytes(b"old")
    yield [tmp_path / name for name in FORMATS]
    assert {(tmp_path / name).read_bytes() for name in FORMATS} == {b"old"}


def test_a_full_disk_leaves_the_old_file(old_files):
    pytest.importorskip("resource")
    script = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))
for path in sys.argv[1:]:
    try:
        with table_writer(path) as write:
            for frame in frames:
                write(frame)
    except RarekinError as error:
        print(error)
"""
    # With -B, since the cap would cut Python's own cached bytecode short.
    command = [sys.executable, "-B", "-c", WRITER + script, *old_files]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.stdout.count("Nothing was changed"), done.stderr) == (len(FORMATS), "")
    assert sorted(old_files[0].parent.iterdir()) == sorted(old_files)


def test_a_kill_leaves_the_old_file(old_files):
    script = """
import contextlib
with contextlib.ExitStack() as stack:
    for path in sys.argv[1:]:
        stack.enter_context(table_writer(path))(pl.concat(frames))
    print(flush=True)
    input()
"""
    with subprocess.Popen([sys.executable, "-c", WRITER + script, *old_files], stdin=-1, stdout=-1) as writer:
        assert writer.stdout.readline()
        writer.kill()
