from dataclasses import fields

from rarekin import load
from rarekin.tables.options import ReadOptions


def test_every_way_to_read_a_table_has_its_flag(rarekin):
    shown = rarekin("fit", "--help").stdout
    assert [field.name for field in fields(ReadOptions) if f"--{field.name} " not in shown] == []


def test_the_flags_reach_the_reader(rarekin, write):
    write("t.csv", "zip|hour|cost|y", "1200|07|1.200|a", "1300|09|-99|b", "1200|11|2.500|a")
    flags = ("--text", "zip", "--number", "hour", "--decimal", "comma", "--missing", "-99")
    rarekin("fit", "t.csv", "--target", "y", "--method", "knn", "--set", "scale=none", *flags)
    model = load("t.rarekin")
    assert model[0].kinds_ == ["text", "number", "number"]
    assert "cost is missing" in model[0].get_feature_names_out()
    explained = rarekin(
        "explain", "t.rarekin", "-", "--decimal", "point", stdin="zip,hour,cost\n1200,7,1.200\n"
    )
    assert {line.split(",")[-1] for line in explained.stdout.splitlines()[1:]} == {
        "1.2",
        "1200.0",
        "2500.0",
        "",
    }
