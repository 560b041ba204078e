import csv
import datetime as dt

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rarekin import RarekinError, RarekinWarning, read_table
from rarekin.tables.read import infer_and_read, read_with_schema

SPARSE = """@relation t
@attribute 'flow rate' numeric
@attribute site {north,'a, b'}
@attribute class {ok,leak}
@data
{0 2.5, 2 leak}
{1 'a, b'}
{0 ?}
"""
KEEL = """@relation t
@attribute class{positive,negative}
@attribute x real[0.0,9.0]
@attribute z integer [1, 3]
@inputs x
@output class
@data
negative, 1.5, 1
positive , <null>, 3
"""
RICH = """% A comment
@RELATION "log"
@Attribute\t"seen at"\tDATE "dd/MM/yyyy 'at' HH:mm"
@attribute iso date
@attribute note string % free text
@attribute Wind speed real [0, 9]
@DATA
'03/04/2021 at 05:06', 2021-03-04T05:06:07, 'it\\'s 90% {full}', 1e1 % why
?,?,'?',?
"""


@pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")
def test_the_real_samples(testdata):
    with (testdata / "formats" / "expected.csv").open() as file:
        _, *samples = csv.reader(file)
    assert len(samples) == 22
    for name, *expected in samples:
        frame, table = read_table(testdata / "formats" / name), infer_and_read(testdata / "formats" / name)
        classes = table.frame[table.declared_target].drop_nulls().n_unique()
        classes += "-ssl" in name  # KEEL counts "unlabeled" as a class.
        found = [*frame.shape, sum(frame.null_count().row(0)), *table.targets, classes]
        assert list(map(str, found)) == expected, name


def test_an_omitted_cell_is_zero_or_the_first_value(saved):
    rows = read_table(saved(SPARSE, "t.arff")).rows()
    assert rows == [(2.5, "north", "leak"), (0, "a, b", "ok"), (None, "north", "ok")]


def test_keel_declares_its_target_and_inputs(saved):
    path = saved(KEEL, "t.dat")
    table = infer_and_read(path)
    assert (table.targets, table.features) == (["class"], ["x"])
    assert read_table(path).rows() == [("negative", 1.5, 1), ("positive", None, 3)]
    assert read_with_schema(path, table.schema.select(["x"])).frame["x"].to_list() == [1.5, None]


def test_dates_strings_and_comments(saved):
    frame = read_table(saved(RICH, "t.arff", "utf-16"))
    assert frame.columns == ["seen at", "iso", "note", "Wind speed"]
    assert frame.rows() == [
        (dt.datetime(2021, 4, 3, 5, 6), dt.datetime(2021, 3, 4, 5, 6, 7), "it's 90% {full}", 10),
        (None, None, "?", None),
    ]


@pytest.mark.parametrize(
    ("declared", "row", "value"),
    [
        ("{yes no}", "no 1", "no"),
        ("{yes no}", "{0 no 1 1}", "no"),
        ("{yes no,maybe}", "{1,1}", "yes"),
        ("{not sure, no}", "not sure,1", "not sure"),
        ("date 'HH:mm:ss.S dd.MM.yyyy'", "'03:04:05.5 02.01.2020',1", dt.datetime(2020, 1, 2, 3, 4, 5, 5000)),
        ("date 'EEE MMM dd HH:mm zzz yyyy'", "'Thu Jan 02 03:04 PST 2020',1", dt.datetime(2020, 1, 2, 11, 4)),
        ("date 'yyyy-MM-dd HH z'", "'2020-01-02 03 GMT+05:30',1", dt.datetime(2020, 1, 1, 21, 30)),
        ("date yy-MM-dd", "55-01-01,1", dt.datetime(1955, 1, 1)),
    ],
)
def test_spellings_that_weka_reads(saved, declared, row, value):
    """The values are Weka 3.6's, but for KEEL's unquoted space."""
    assert read_table(saved(f"@attribute a {declared}\n@attribute b real\n@data\n{row}\n")).row(0) == (
        value,
        1,
    )


def test_spaces_as_separators_and_weights(saved):
    with pytest.warns(RarekinWarning, match="weights"):
        frame = read_table(saved(SPARSE + "1\t'a, b' ok\n2,north,ok,{5}\n{0 3},{2}\n"))
    assert frame.rows()[3:] == [(1, "a, b", "ok"), (2, "north", "ok"), (3, "north", "ok")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SPARSE + "1,north", "line 9: expected 3 values"),
        (SPARSE + "x,north,ok", "line 9: column 'flow rate' holds 'x'"),
        (SPARSE + "1,south,ok", "line 9: column 'site' holds 'south'"),
        (SPARSE + "1,'north,ok", "line 9: a quote"),
        (SPARSE + "{3 1}", "line 9: the index 3"),
        (SPARSE + "{0 1, 0 2}", "line 9: the index 0"),
        (SPARSE + "{0 1", "line 9: a sparse row"),
        (SPARSE.replace("numeric", "relational"), "line 2: the type"),
        (SPARSE.replace("site", "class"), "line 4.*declared twice"),
        (SPARSE.partition("@data")[0], "ends before its @data"),
        (SPARSE.partition("{0 2.5")[0], "no rows"),
        (KEEL.replace("@inputs x", "@inputs w"), "line 5: 'w' is listed"),
    ],
)
def test_faults_are_named(saved, text, message):
    with pytest.raises(RarekinError, match=message):
        read_table(saved(text))


def quoted(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n") + "'"


WORDS = st.text("ab ,'\"\\%{}?\né", max_size=5)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)


@settings(max_examples=80)
@given(st.lists(st.tuples(st.none() | NUMBERS, st.none() | WORDS), min_size=1, max_size=4), st.booleans())
def test_whatever_is_written_is_read_back(tmp_path_factory, rows, sparse):
    values = ["first", *(word for _, word in rows if word is not None)]
    lines = ["@relation r", "@attribute x real", f"@attribute w {{{','.join(map(quoted, values))}}}", "@data"]
    for number, word in rows:
        x, w = "?" if number is None else repr(number), "?" if word is None else quoted(word)
        lines.append(f"{x} , {w}" if not sparse else f"{{0 {x}, 1 {w}}}" if number != 0 else f"{{1 {w}}}")
    path = tmp_path_factory.getbasetemp() / "written.arff"
    path.write_bytes("\r\n".join(lines).encode())
    assert read_table(path).rows() == rows


PIECES = st.sampled_from(
    [*(bytes([byte]) for byte in b",'\"{}%?@\\ \n\r\x00\xff-e9["), b"", b"@data\n", b"yyyy"]
)


@pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")
@settings(max_examples=500)
@given(
    st.sampled_from([SPARSE, KEEL, RICH]),
    st.lists(
        st.tuples(st.integers(25, 270), st.sampled_from([0, 0, 1, 3, 300]), PIECES), min_size=1, max_size=3
    ),
)
def test_a_mangled_file_gives_its_rows_or_our_own_error(tmp_path_factory, text, edits):
    content = text.encode()
    for place, cut, piece in edits:
        place = 25 + place % max(len(content) - 24, 1)
        content = content[:place] + piece + content[place + cut :]
    path = tmp_path_factory.getbasetemp() / "mangled.arff"
    path.write_bytes(content)
    try:
        frame = read_table(path)
    except RarekinError as error:
        message = str(error)
    else:
        lines = [line.strip().lower() for line in content.replace(b"\0", b"").splitlines()]
        lines = [line for line in lines if line and not line.startswith(b"%")]
        start = next(number for number, line in enumerate(lines) if line.startswith(b"@data"))
        attributes = sum(line.startswith(b"@attribute") for line in lines[:start])
        assert frame.shape == (len(lines) - start - 1, attributes)
        return
    assert "mangled.arff" in message
