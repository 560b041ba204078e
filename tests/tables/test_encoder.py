import copy
import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils import estimator_checks

from rarekin import RarekinError, RarekinWarning, TableEncoder, datasets
from rarekin.core.state import SavedState

MIXED = pl.DataFrame(
    {
        "size": [1, 2, None, 9],
        "colour": ["red", "red", "blue", None],
        "paid": [True, None, False, True],
        "opened": [dt.datetime(2024, 1, 1, 6), dt.datetime(2024, 1, 7, 18), None, dt.datetime(2024, 1, 3)],
        "same": [7.0] * 4,
    }
)
MIXED_ENCODED = {
    "size": [1, 2, 2, 9],
    "paid": [1, 1, 0, 1],
    "opened (days)": [19723.25, 19729.75, 19725, 19725],
    "opened (weekday)": [0, 6, 2, 2],
    "opened (hour)": [6, 18, 6, 0],
    "size is missing": [0, 0, 1, 0],
    "paid is missing": [0, 1, 0, 0],
    "opened is missing": [0, 0, 1, 0],
    "colour=blue": [0, 0, 1, 0],
    "colour=red": [1, 1, 0, 0],
}


def by_name(encoder, table):
    return dict(zip(encoder.get_feature_names_out(), encoder.transform(table).T.tolist(), strict=True))


@pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")
@estimator_checks.parametrize_with_checks([TableEncoder(), TableEncoder(scale=None, max_categories=3)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X .* feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_scikit_learn_checks_of_names(check):
    check("TableEncoder", TableEncoder())


LIBRARIES = {
    "polars": lambda table: table,
    "polars categories": lambda table: table.cast({"colour": pl.Categorical}),
    "arrow": lambda table: table.to_arrow(),
    "pandas": lambda table: table.to_pandas(),
    "pandas categories": lambda table: table.to_pandas().astype({"colour": "category"}),
    "pandas nullable": lambda table: table.to_pandas().convert_dtypes(),
    "pandas arrow": lambda table: table.to_pandas(use_pyarrow_extension_array=True),
    "pandas objects": lambda table: table.to_pandas().astype(object),
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_row_is_encoded_alike_alone_and_among_many(library):
    many = pl.concat([MIXED] * 5).with_columns(
        wait=pl.duration(seconds=pl.int_range(20)),
        zoned=pl.col("opened").cast(pl.Datetime("ns")).dt.replace_time_zone("Asia/Tokyo"),
        small=(pl.int_range(20) / 10).cast(pl.Float32),
    )
    table = LIBRARIES[library](many)
    encoder = TableEncoder().fit(table)
    alone = [encoder.transform(table[row : row + 1]) for row in range(len(many))]
    assert_array_equal(np.vstack(alone), encoder.transform(table))
    assert_array_equal(np.vstack(alone), TableEncoder().fit_transform(many))
    gaps = LIBRARIES[library](pl.concat([many[3]] * 20))
    assert_array_equal(encoder.transform(gaps)[:1], alone[3])


def test_columns_in_another_order_are_refused_however_few_the_rows():
    with pytest.raises(ValueError, match="same order"):
        TableEncoder().fit(MIXED).transform(MIXED[0].select(reversed(MIXED.columns)))


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_library_gives_the_same_columns(library):
    table = LIBRARIES[library](MIXED)
    encoder = TableEncoder(scale=None).fit(table)
    assert by_name(encoder, table) == MIXED_ENCODED
    assert by_name(encoder, MIXED) == MIXED_ENCODED
    assert encoder.sources_.tolist() == [0, 2, 3, 3, 3, 0, 2, 3, 1, 1]
    assert encoder.indicators_.tolist() == [False, True, False, False, False] + [True] * 5


def test_lists_and_arrays_of_mixed_cells():
    expected = np.array(list(MIXED_ENCODED.values())).T
    assert_array_equal(TableEncoder(scale=None).fit_transform(MIXED.rows()), expected)
    spelled_out = np.array([[1.5, "a"], [2, "b"]])
    assert TableEncoder(scale=None).fit_transform(spelled_out).tolist() == [[1.5, 1, 0], [2, 0, 1]]


def test_durations_times_decimals_and_zones():
    table = pl.DataFrame(
        {
            "wait": [dt.timedelta(minutes=1), dt.timedelta(hours=1)],
            "at": [dt.time(0, 1), dt.time(1, 0)],
            "price": [Decimal("1.5"), Decimal("2.5")],
            "when": [dt.datetime(1970, 1, 2, 1), dt.datetime(1970, 1, 9, 1)],
        }
    ).with_columns(pl.col("when").dt.replace_time_zone("Europe/Paris"))
    for given_table in (table, table.to_pandas(), table.to_arrow()):
        encoded = TableEncoder(scale=None).fit_transform(given_table)
        assert encoded.tolist() == [[60, 60, 1.5, 1], [3600, 3600, 2.5, 8]]


def test_it_says_how_it_treated_each_column():
    assert TableEncoder().fit(MIXED).treatments_ == {
        "size": "number, standardised; gaps flagged and filled with the median",
        "colour": "text: a column for each of its 2 values",
        "paid": "boolean; gaps flagged and filled with the median",
        "opened": "date, as days, weekday, hour, standardised; gaps flagged and filled with the median",
        "same": "left out: the same in every row",
    }


def test_a_real_table_matches_pandas_dummies_and_medians():
    table = pd.read_csv(datasets.path("credit_data")).drop(columns="class")
    expected = pd.get_dummies(table, prefix_sep="=", dtype=float)
    flags = expected.isna().loc[:, expected.isna().any()].add_suffix(" is missing")
    expected = pd.concat([expected.fillna(expected.median()), flags], axis=1)
    assert by_name(TableEncoder(scale=None).fit(table), table) == expected.to_dict("list")


@pytest.mark.parametrize("unit", [1e-300, 1, 1e300])
def test_numbers_are_standardised_at_any_size(unit):
    X = np.random.default_rng(0).normal(3, 2, (50, 3))
    assert_allclose(TableEncoder().fit_transform(X * unit), (X - X.mean(0)) / X.std(0), atol=1e-12)
    assert_array_equal(TableEncoder(scale=None).fit_transform(X * unit), X * unit)


def test_thousands_of_values_keep_the_table_narrow():
    shops = [f"shop {i}" for i in range(3000)] + ["big", "large"] * 50
    table = pl.DataFrame({"shop": shops, "id": [f"r{i}" for i in range(len(shops))]})
    encoder = TableEncoder().fit(table)
    assert encoder.get_feature_names_out().tolist() == ["shop=big", "shop=large"]
    assert encoder.treatments_["id"] == "left out: 3,100 text values, none common"


def test_a_table_of_constants_gives_one_column_of_zeros():
    assert TableEncoder().fit([[7, "a"], [7, "a"]]).transform([[8, "b"]]).tolist() == [[0]]


def test_one_row_is_encoded_whatever_types_its_gaps_and_codes_got():
    table = pd.DataFrame({"x": [1.0, 3.0], "code": pd.Categorical([7, 8]), "word": ["a", "b"]})
    query = pd.DataFrame({"x": [None], "code": [8.0], "word": [np.nan]})
    assert TableEncoder(scale=None).fit(table).transform(query).tolist() == [[2, 0, 1, 0, 0]]


def test_bad_cells_are_named():
    encoder = TableEncoder().fit(MIXED)
    with pytest.raises(RarekinError, match="'size' holds an infinite value in row 2"):
        TableEncoder().fit(MIXED.with_columns(size=pl.Series([1, 2, -np.inf, 3], dtype=pl.Float64)))
    with pytest.raises(RarekinError, match="'size' holds 'big' in row 1"):
        encoder.transform(MIXED.with_columns(size=pl.Series(["1", "big", None, "2"])))
    with pytest.raises(RarekinError, match="'opened' holds '5' in row 0"):
        encoder.transform(MIXED.with_columns(opened=5))
    with pytest.raises(RarekinError, match="'size' holds lists"):
        TableEncoder().fit(MIXED.with_columns(size=[1, 2]))


@pytest.mark.parametrize(("setting", "frame_type"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_the_global_output_setting_reaches_users_only(setting, frame_type):
    with config_context(transform_output=setting):
        encoder = TableEncoder(scale=None).fit(MIXED)
        frame, array = encoder.transform(MIXED), encoder._transform(MIXED)
    assert (type(frame), list(frame.columns), type(array)) == (frame_type, list(MIXED_ENCODED), np.ndarray)
    assert frame.to_numpy().T.tolist() == array.T.tolist() == list(MIXED_ENCODED.values())


def test_a_stray_word_among_numbers_is_not_silent():
    with pytest.warns(RarekinWarning, match="'age' holds 'old' in row 3.*taken as a category"):
        TableEncoder().fit(pd.DataFrame({"age": [20, 31, 45, "old"]}))


cells = st.tuples(
    st.none() | st.floats(-1e6, 1e6) | st.sampled_from([0.1, 0.2]),
    st.sampled_from([None, "a", "b", "c", "d"]),
    st.integers(0, 3),
)


@given(
    st.lists(cells, min_size=1, max_size=20).filter(lambda rows: any(row[2] for row in rows)), st.randoms()
)
def test_weights_are_repeats_in_any_row_order(rows, random):
    def frame(some):
        return pl.DataFrame([row[:2] for row in some], {"x": pl.Float64, "word": pl.String}, orient="row")

    repeated = [row for row in rows for _ in range(row[2])]
    random.shuffle(repeated)
    weighted = TableEncoder(max_categories=2).fit(frame(rows), sample_weight=[row[2] for row in rows])
    plain = TableEncoder(max_categories=2).fit(frame(repeated))
    assert by_name(weighted, frame(rows)) == by_name(plain, frame(rows))


def restored(encoder, **changes):
    state = copy.deepcopy(encoder._export_state())
    fresh = clone(encoder)
    fresh.n_features_in_, fresh.feature_names_in_ = encoder.n_features_in_, encoder.feature_names_in_
    fresh._import_state(SavedState(state | changes))
    return fresh


def test_saved_state_restores_the_encoder():
    encoder = TableEncoder().fit(MIXED)
    assert by_name(restored(encoder), MIXED) == by_name(encoder, MIXED)
    assert restored(encoder).treatments_ == encoder.treatments_


@pytest.mark.parametrize(
    "change",
    [
        {"kinds": ["number"]},
        {"kinds": ["blob"] * 5},
        {"kept": np.array([99])},
        {"kept": np.array([1, 0])},
        {"spreads": np.zeros(6)},
        {"categories": [[1]]},
        {"categories": []},
        {"reader": 7},
    ],
)
def test_damaged_state_is_refused(change):
    with pytest.raises(RarekinError, match=next(iter(change))):
        restored(TableEncoder().fit(MIXED), **change)
