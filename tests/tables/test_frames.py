"""A column that arrives differently than at fit gives the same values, or a message that names it."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from rarekin import KNeighborsClassifier, RarekinError, RarekinWarning, TableEncoder, load, save
from rarekin.core.state import SavedState
from rarekin.estimators.methods import build_method
from rarekin.tables import frames
from rarekin.tables.frames import FrameReader
from rarekin.tables.read import read_with_schema
from tests.storage.conftest import Parts

pytestmark = pytest.mark.filterwarnings("error")

N = 24
CODES = pd.Series(np.arange(N) % 3 + 8)
PADDED = CODES.map("{:03}".format)
WORDS = CODES.map({8: "Red", 9: "dark green", 10: "Café"})
FLAGS = CODES == 9
AMOUNTS = pd.Series(np.arange(N) * 250.25 + 0.5)
DAYS = pd.Series(pd.date_range("2024-01-05", periods=N, freq="3D"))
MOMENTS = DAYS + pd.to_timedelta(np.arange(N) * 50 + 1, unit="min")
WAITS = pd.Series(pd.to_timedelta(np.arange(N) * 7 - 7, unit="h"))
TOKYO = MOMENTS.dt.tz_localize("Asia/Tokyo")
UUIDS = CODES.map(lambda code: uuid.UUID(int=code << 100, version=4))

# Each is read as the other, whichever came first.
ALIKE = {
    "case and padding": (WORDS, " " + WORDS.str.upper() + "\xa0"),
    "accents apart": (WORDS, WORDS.str.normalize("NFD")),
    "bytes": (WORDS, WORDS.str.encode("utf-8")),
    "categorical": (WORDS, WORDS.astype("category")),
    "uuids": (UUIDS, UUIDS.map(lambda value: value.bytes)),
    "decimals": (AMOUNTS, AMOUNTS.map(Decimal)),
    "currency": (AMOUNTS, AMOUNTS.map("${:,.2f}".format)),
    "decimal comma": (AMOUNTS, AMOUNTS.astype(str).str.replace(".", ",")),
    "a marker among numbers": (AMOUNTS.mask(FLAGS), AMOUNTS.astype(str).mask(FLAGS, "?")),
    "iso dates": (DAYS, DAYS.astype(str)),
    "iso times": (MOMENTS, MOMENTS.astype(str)),
    "month names": (DAYS, DAYS.dt.strftime("%b %d, %Y")),
    "date objects": (DAYS, DAYS.dt.date),
    "units of time": (MOMENTS.dt.as_unit("s"), MOMENTS.dt.as_unit("ns")),
    "periods": (DAYS.dt.to_period("M"), DAYS.dt.strftime("%Y-%m")),
    "zones": (TOKYO, TOKYO.dt.tz_convert("America/Lima")),
    "offsets": (TOKYO, TOKYO.astype(str)),
    "durations": (WAITS, WAITS.astype(str)),
    "units of durations": (WAITS.dt.as_unit("s"), WAITS.dt.as_unit("ns")),
    "times of day": (MOMENTS.dt.time, MOMENTS.dt.strftime("%I:%M %p")),
}
# The second is read as the first.
LATER = {
    "per cent": (CODES.map("{}%".format), CODES / 100),
    "day first": (MOMENTS.dt.strftime("%d/%m/%Y %H:%M"), MOMENTS),
    "day first again": (DAYS.dt.strftime("%d/%m/%Y"), DAYS.dt.strftime("%d-%m-%Y")),
    "codes as integers": (PADDED, CODES),
    "codes as floats": (PADDED.mask(FLAGS), CODES.mask(FLAGS)),
    "codes as nullable": (PADDED, CODES.astype("Int8")),
    "integers as codes": (CODES, PADDED),
    "integers as categories": (CODES, CODES.astype("category")),
    "categories as strings": (CODES.astype("category"), CODES.astype(float).astype(str)),
    "trailing zeros": (CODES.map("{}.50".format).astype("category"), CODES + 0.5),
    "dates as categories": (DAYS.astype(str).astype("category"), DAYS),
    "yes and no": (FLAGS.map({True: "yes", False: "no"}), FLAGS),
    "booleans as words": (FLAGS, FLAGS.map({True: "Y", False: "N"})),
    "booleans as integers": (FLAGS, FLAGS.astype(int)),
    "flags as words": (FLAGS.astype(int), FLAGS.astype(str)),
    "blank for missing": (WORDS.mask(FLAGS), WORDS.mask(FLAGS, "")),
    "all missing at fit": (AMOUNTS * np.nan, WORDS),
    "no dates at fit": (DAYS.mask(DAYS.notna()), AMOUNTS),
}
SAME = ALIKE | {f"{name}, reversed": pair[::-1] for name, pair in ALIKE.items()} | LATER


def table(values):
    return pd.DataFrame({"n": np.arange(len(values)), "^x$": values})


@pytest.mark.parametrize("case", SAME)
def test_another_type_or_spelling_gives_the_same_numbers(case, tmp_path):
    first, later = map(table, SAME[case])
    expected = TableEncoder().fit_transform(first)
    save(TableEncoder().fit(first), tmp_path / "encoder.rarekin")
    encoder = load(tmp_path / "encoder.rarekin")
    assert expected.shape[1] > 1 or "at fit" in case
    assert_array_equal(encoder.transform(later), expected)
    assert_array_equal(encoder.transform(later[-3:-2]), expected[-3:-2])
    assert_array_equal(encoder.transform(later.to_dict("records")), expected)
    assert_array_equal(encoder.transform(pd.concat([later] * 5))[:N], expected)
    if "uuids" not in case and "periods" not in case and later["^x$"].dtype != "category":
        assert_array_equal(encoder.transform(pl.from_pandas(later)), expected)
        assert_array_equal(encoder.transform(pl.concat([pl.from_pandas(later)] * 5))[:N], expected)


@pytest.mark.parametrize("library", [pl.from_pandas, pa.Table.from_pandas, lambda X: X.to_dict("records")])
def test_a_long_table_of_any_library_is_learned_alike(library):
    X = pd.DataFrame({"word": WORDS, "paid": AMOUNTS.map("${:,.2f}".format), "at": MOMENTS, "flag": FLAGS})
    X = pd.concat([X.assign(code=CODES.mask(FLAGS))] * 50, ignore_index=True)
    assert_array_equal(TableEncoder().fit_transform(library(X)), TableEncoder().fit_transform(X))


@pytest.mark.parametrize("method", ["rare", "dnn", "knn", "krnn", "c45", "metacost-knn", "bare"])
def test_dicts_are_rows_whose_keys_are_matched_by_name(method):
    X = pd.DataFrame({"paid": AMOUNTS, "code": CODES})
    model = KNeighborsClassifier() if method == "bare" else build_method(method, pos_label=True, seed=0)
    expected = model.fit(X, FLAGS).predict_proba(X)
    rows = X.assign(id="a").iloc[:, ::-1]
    assert_array_equal(model.predict_proba(rows.to_dict("records")), expected)
    assert_array_equal(model.predict_proba(rows.to_dict("list")), expected)
    assert_array_equal(model.predict_proba(rows.iloc[4].to_dict()), expected[4:5])
    with pytest.raises(RarekinError, match="no key 'paid'"):
        model.predict({"Paid": 1, "code": 8})
    with pytest.raises(RarekinError, match="lists of one length"):
        model.predict({"paid": [1, 2], "code": 8})


@pytest.mark.parametrize(
    ("first", "later", "said"),
    [
        (TOKYO, MOMENTS, "no time zone"),
        (TOKYO, MOMENTS.astype(str), "no time zone"),
        (TOKYO.astype(str), MOMENTS.dt.strftime("%d %b %Y %H:%M"), "no time zone"),
        (MOMENTS, TOKYO, "with a time zone"),
        (MOMENTS, MOMENTS.dt.date, "no times of day"),
        (WAITS, CODES * 3600, "counted in seconds"),
        (AMOUNTS * 60, WAITS, "counted in seconds"),
        (AMOUNTS, AMOUNTS * 100, "far larger"),
        (AMOUNTS, AMOUNTS / 1000, "far smaller"),
        (CODES.map("{}%".format), CODES, "hundredths"),
        (CODES, CODES.map("{} kg".format), "had no unit"),
        (DAYS, DAYS.dt.strftime("%Y%m%d").astype(int), "read as dates"),
        (WORDS, WORDS.str[0], "coded the same way"),
        (WORDS + DAYS.astype(str), CODES, "coded the same way"),
        (WORDS.mask(FLAGS, "NA"), WORDS.mask(FLAGS), "had the category 'NA'"),
        ((AMOUNTS.astype(int) + 2**60 + 1).astype(str), AMOUNTS.astype(int) + 2.0**60, "coded the same way"),
    ],
)
def test_what_cannot_be_known_gets_a_note(first, later, said):
    encoder = TableEncoder().fit(table(first))
    with pytest.warns(RarekinWarning, match=rf"'\^x\$'.*{said}"):
        encoder.transform(table(later))


@pytest.mark.parametrize(
    ("first", "later", "said"),
    [
        (DAYS, DAYS.astype("int64"), "not a date"),
        (AMOUNTS, DAYS, "is a date"),
        (DAYS, ["03/04/2024"], "two ways. To settle it, convert"),
        (WAITS, ["soon"], "not a duration"),
        (FLAGS, ["maybe"], "not true or false"),
    ],
)
def test_what_cannot_be_read_is_refused(first, later, said):
    with pytest.raises(RarekinError, match=rf"'\^x\$' holds .* in row 0.*{said}"):
        TableEncoder().fit(table(first)).transform(table(later))


@pytest.mark.parametrize(
    ("first", "stray"),
    [(AMOUNTS.map("${}".format), "SKU40"), (AMOUNTS.map("${}".format), "€5"), (DAYS.astype(str), "soon")],
)
@pytest.mark.parametrize("n_good", [0, N])
def test_a_column_that_was_strings_takes_any_string(first, stray, n_good, tmp_path):
    save(TableEncoder().fit(table(first)), tmp_path / "encoder.rarekin")
    encoder = load(tmp_path / "encoder.rarekin")
    with pytest.warns(RarekinWarning, match=rf"'\^x\$' holds '{stray}'.*count as missing"):
        found = encoder.transform(table([*first[:n_good], stray]))
    assert_array_equal(found, encoder.transform(table([*first[:n_good], None])))


@pytest.mark.parametrize(
    ("values", "kind", "said"),
    [
        (PADDED, "text", None),
        ((CODES + 10**17).astype(str), "text", None),
        (AMOUNTS.astype(str).astype("category"), "text", None),
        (FLAGS.astype(str), "text", None),
        ([*map(str, range(50)), "V57", "E880.9"], "text", None),
        (["a\ud800", "1", "2", "b", "c", "3"], "text", "other text beside numbers"),
        (AMOUNTS.astype(str), "number", "were read as numbers"),
        (pd.Series(range(100)).astype(str), "number", "were read as numbers"),
        (CODES.astype(str), "text", "were taken for categories"),
        (["1,200", "80"], "number", "decimal point"),
        (["01/02/2024", "03/04/2024"], "text", "two ways.*taken as a category"),
        (["$1", "$2", "€3"], "text", "one unit.*taken as a category"),
    ],
)
def test_the_kind_of_a_column_of_strings(values, kind, said):
    X = pd.DataFrame({"x": values}, dtype=object if isinstance(values, list) else None)
    if said:
        with pytest.warns(RarekinWarning, match=f"'x'.*{said}"):
            assert TableEncoder().fit(X).kinds_ == [kind]
    else:
        assert TableEncoder().fit(X).kinds_ == [kind]


@pytest.mark.parametrize("names", [[2023, 2024], [0, 1], [("paid", "sum"), ("paid", "max")]])
def test_columns_whose_names_are_no_strings_are_matched_by_name(names):
    X = pd.DataFrame(dict(zip(names, [AMOUNTS, WORDS], strict=True)))
    encoder = TableEncoder().fit(X)
    for rows in (X, X[:1]):
        assert_array_equal(encoder.transform(rows.iloc[:, ::-1]), encoder.transform(rows))
    assert_array_equal(encoder.transform(X.to_numpy()), encoder.transform(X))


def test_other_names_are_taken_by_position_with_a_note():
    encoder = TableEncoder().fit(pd.DataFrame({2023: AMOUNTS, 2024: CODES}))
    with pytest.warns(RarekinWarning, match="'2024' where the training rows had '2023'"):
        encoder.transform(pd.DataFrame({2024: AMOUNTS, 2025: CODES}))


def strings_of(conformed, column):
    values, codes = conformed.strings(column)
    return [values[code] for code in codes]


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_prose_codes_and_large_integers_come_through_whole(library):
    def frame(rows):
        prose = [f" Late  AGAIN, {row} days. " for row in rows]
        return library({"prose": prose, "code": [f"{r:05}" for r in rows], "id": [2**62 + r for r in rows]})

    reader = FrameReader.fit(frame(range(100))).reader
    for rows in (range(90, 200), range(500, 501)):
        conformed = reader.read(frame(rows))
        assert [strings_of(conformed, c) for c in range(3)] == [
            list(map(str, frame(rows)[name])) for name in ("prose", "code", "id")
        ]
    assert strings_of(reader.read(library({"prose": ["a"], "code": [777], "id": [9.0]})), 1) == ["00777"]


def test_a_training_value_is_never_respelled():
    values = [*(f"id {n}" for n in range(10_001)), "Red", "Red", "red"]
    X = pl.DataFrame({"x": values})
    reader = FrameReader.fit(X).reader
    assert (strings_of(reader.read(X), 0), reader.columns[0].categories) == (values, ("Red", "red"))


@settings(max_examples=40)
@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False, width=32), min_size=1, max_size=3),
    st.lists(st.datetimes(dt.datetime(1000, 1, 1)), min_size=3, max_size=3),
    st.sampled_from(["", "Z", "-03:30"]),
)
def test_python_and_polars_parse_alike(numbers, moments, zone):
    reader = FrameReader.fit(pd.DataFrame({"x": AMOUNTS, "at": TOKYO if zone else DAYS})).reader
    X = pl.DataFrame(
        [(repr(x), at.isoformat() + zone) for x, at in zip(numbers, moments, strict=False)],
        ["x", "at"],
        orient="row",
    )
    by_python = reader.read(X)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "_SHORT_TABLE", 0)
        by_polars = reader.read(X)
    assert by_python.numbers.tolist() == by_polars.numbers.tolist() == [[x] for x in numbers]
    assert by_python.days[1].tolist() == by_polars.days[1].tolist()


def test_a_file_is_read_for_a_reader_that_was_fitted_in_python(saved):
    X = pd.DataFrame({"code": PADDED, "at": TOKYO, "wait": WAITS, "rate": CODES.map("{}%".format)})
    encoder = TableEncoder().fit(X)
    frame = read_with_schema(saved(X.assign(code=CODES).to_csv(index=False)), encoder._reader.schema).frame
    assert_array_equal(encoder.transform(frame), encoder.transform(X))


def test_a_format_1_encoder_keeps_its_answers_and_names_what_it_misses(tmp_path):
    X = pd.DataFrame(
        {"colour": WORDS, "raw": WORDS.map(lambda v: repr(v.encode())), "wait": WAITS, "no": np.nan}
    )
    fitted = TableEncoder().fit(X)
    save(fitted, path := tmp_path / "m.rarekin")
    parts = Parts(path)
    parts.manifest["format_version"] = 1
    del parts.manifest["model"]["state"]["reader"]
    old = load(parts.write(path))
    assert_array_equal(old.transform(X.assign(raw=WORDS.str.encode("utf-8"), no="a")), fitted.transform(X))
    with pytest.warns(RarekinWarning, match="'colour' holds 'RED'.*fit the model again"):
        assert_array_equal(
            old.transform(X[:1].assign(colour="RED")), old.transform(X[:1].assign(colour=None))
        )


@pytest.mark.parametrize(
    "change", [{"names": ["a"]}, {"kinds": ["date", "number"]}, {"closed": np.array([2])}, {"schema": {}}]
)
def test_a_damaged_reader_is_refused(change):
    with pytest.raises(RarekinError):
        FrameReader.restore(SavedState(FrameReader.fit(table(AMOUNTS)).reader.export() | change), 2)
