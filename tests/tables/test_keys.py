import polars as pl
import pytest

from rarekin.tables.keys import group_codes, id_keys, spelled_as
from rarekin.tables.targets import are_amounts


@pytest.mark.parametrize(
    "spellings",
    [
        ["7", "007", "7.0", " 7 ", "\uff17"],
        ["Acme Ltd", "ACME  LTD", "acme ltd\u00a0", "\u200bAcme Ltd"],
        ["-Xk3", "'-Xk3"],
        ["Jos\u00e9", "JOSE\u0301"],
        ["Straße", "STRASSE"],
    ],
)
def test_spellings_of_one_id_have_one_key(spellings):
    assert id_keys(pl.Series(spellings)).n_unique() == len(set(group_codes(spellings, len(spellings)))) == 1


def test_other_ids_stay_apart():
    assert id_keys(pl.Series(["7", "70", "7.5", "0", "A07", "A7", " ", None])).to_list() == [
        "7",
        "70",
        "7.5",
        "0",
        "a07",
        "a7",
        None,
        None,
    ]
    known = pl.Series(["aB", "Ab", "007"])
    assert spelled_as(pl.Series(["Ab", "ab", "7", None]), known).to_list() == ["Ab", "ab", "007", None]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([0] * 50 + [120.5, 9000, 310, 75], True),
        ([f"${n * 37:,}" for n in range(40)], True),
        ([0] * 50 + [120.5, 9000], True),
        ([count for count in range(16) for _ in range(1 + 300 // 2**count)], True),
        ([0, 1, 2, 3] * 10, False),
        (list(range(30)) * 5, False),
        ([10, 20, 30, 40] * 10, False),
        ([f"0{n}" for n in range(100, 140)], False),
    ],
)
def test_amounts_are_told_from_classes(cells, expected):
    assert are_amounts(pl.Series(map(str, cells))) == expected
