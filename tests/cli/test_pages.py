import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import polars as pl
import pytest

ODD_COLUMN, ODD_LABEL, ODD_ID = "<script>alert(1)</script>", r"_$\no{$<b>", "<img src=x>"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.links, self.texts = html, set(), [], []
        self.feed(html)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href", "xlink:href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def opened(path):
    return Page(path.read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def pages(rarekin, claims, tmp_path_factory):
    """A folder with each command's page, for a table whose text looks like markup."""
    folder = tmp_path_factory.mktemp("pages")
    table, model = folder / "$x$ & y.csv", folder / "m.rarekin"
    claims.past.rename({"amount": ODD_COLUMN}).with_columns(
        pl.col("outcome").replace("fraud", ODD_LABEL), claim=pl.col("claim").replace("00001", ODD_ID)
    ).write_csv(table)
    roles = ("--target", "outcome", "--id", "claim", "--method", "dnn")
    rarekin("fit", table, *roles, "-o", model, "--report", folder / "fit.html")
    rarekin("explain", model, table, "--row", ODD_ID, "--report", folder / "explain.html")
    rarekin("review", model, table, "--top", 2, "--amount", ODD_COLUMN, "--report", folder / "review.html")
    rarekin("evaluate", model, table, "--amount", ODD_COLUMN, "--report", folder / "evaluate.html")
    return folder


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        ("fit", [ODD_COLUMN]),
        ("explain", [ODD_COLUMN, ODD_ID, f"density of {ODD_LABEL}"]),
        ("evaluate", [ODD_COLUMN]),
        ("review", [f"{ODD_COLUMN} is", f"were {ODD_LABEL}"]),
    ],
)
def test_a_page_needs_no_other_file_and_shows_text_as_typed(name, typed, pages):
    page = opened(pages / f"{name}.html")
    assert all(link.startswith("#") for link in page.links)
    assert not page.tags & {"script", "link", "img", "b"}
    assert "svg" in page.tags or name == "review"
    for text in ["$x$ & y.csv", ODD_LABEL, *typed]:
        assert text in page.text


def test_the_fit_page_has_every_part_and_agrees_with_the_terminal(rarekin, claims, write, tmp_path):
    said = rarekin(*claims.fit[:4], "--report", "page.html").stderr
    page = opened(tmp_path / "page.html")
    parts = [
        "Precision against recall",
        "Calibration",
        "how many to review",
        "Rows flagged",
        "Caught",
        "Missed",
        "(in use)",
    ]
    for part in [
        *parts,
        "The columns that matter amount",
        "How each column was read",
        "How the risk moves with each column",
    ]:
        assert part in re.sub("Each column's share.*?cause. ", "", page.text)
    for name in ("Precision", "Recall", "AUC"):
        assert f"{name} {re.search(rf'  {name} +([0-9.%]+)', said)[1]} likely" in page.text


def test_the_bars_lead_from_the_base_rate_to_the_risk(answers, claims, write, tmp_path):
    case = answers("review", claims.model("rare"), claims.new_file, "--top", 1, "--report", "page.html")
    page = opened(tmp_path / "page.html")
    bars = re.findall(r'<rect class="(\w+)" x="([\d.]+)%" width="([\d.]+)%', page.html)
    (_, _, base), *steps, (_, _, risk) = ((kind, float(left), float(width)) for kind, left, width in bars)
    assert base / risk * case["risk"][0] == pytest.approx(
        (claims.past["outcome"] == "fraud").mean(), abs=0.03
    )
    for kind, left, width in steps:
        assert base == pytest.approx(left if kind == "up" else left + width, abs=0.2)
        base = left + width if kind == "up" else left
    assert base == pytest.approx(risk, abs=0.2)
    assert page.text.index(case["reason_1"][0].partition(":")[0]) < page.text.index(case["similar_cases"][0])


@pytest.mark.parametrize("command", ["review", "explain"])
@pytest.mark.parametrize(("method", "votes"), [("rare", False), ("knn", True)])
def test_only_methods_that_vote_speak_of_a_vote(command, method, votes, rarekin, claims, write, tmp_path):
    rarekin(command, claims.model(method), claims.new_file, "--top", 2, "--report", "page.html")
    text = opened(tmp_path / "page.html").text
    assert ("vote" in text, "most similar past cases" in text) == (votes, not votes)


def test_the_explain_page_marks_what_differs(rarekin, write, tmp_path):
    write("t.csv", "size,colour,y", "10,red,bad", "11,blue,ok", "90,,ok")
    rarekin("fit", "t.csv", "--target", "y", "--method", "knn", "--set", "n_neighbors=3")
    rarekin("explain", "t.rarekin", "t.csv", "--row", 1, "--report", "page.html")
    cells = re.findall(
        r'<td(?: class="(\w+)")?>(?:<span class="gap">)?(\w+)<', opened(tmp_path / "page.html").html
    )
    assert [cell for cell in cells if cell[1] != "0"] == [
        *[("usual", "11"), ("own", "10"), ("", "10"), ("", "11"), ("higher", "90")],
        *[("usual", "blue"), ("own", "red"), ("", "red"), ("other", "blue"), ("other", "missing")],
    ]


def test_the_explain_page_keeps_room_for_the_class_that_lost(rarekin, write, tmp_path):
    write("t.csv", "x,y", *(f"{x},{'bad' if x >= 30 else 'ok'}" for x in range(33)))
    rarekin("fit", "t.csv", "--target", "y", "--method", "knn", "--set", "n_neighbors=all")
    rarekin("explain", "t.rarekin", "t.csv", "--row", 1, "--neighbours", 30, "--report", "page.html")
    assert f"y ? {'bad ' * 3}{'ok ' * 17}Share" in opened(tmp_path / "page.html").text


def test_the_explain_page_leaves_out_further_classes_with_hardly_a_vote(rarekin, write, tmp_path):
    write("t.csv", "x,y", "1,a", "500,b", "600,c", "2,a")
    settings = ("--set", "n_neighbors=all", "--set", "weights=distance")
    rarekin("fit", "t.csv", "--target", "y", "--method", "knn", *settings)
    rarekin("explain", "t.rarekin", "-", "--report", "page.html", stdin="x\n0\n")
    assert "y ? a a b Share" in opened(tmp_path / "page.html").text


def test_the_explain_page_shows_every_number_that_is_predicted(rarekin, write, tmp_path):
    write("t.csv", "x,price,days", "1,10,3", "2,20,5", "9,90,7")
    targets = ("--target", "price", "--target", "days")
    rarekin("fit", "t.csv", *targets, "--method", "knn-regressor", "--set", "n_neighbors=2")
    rarekin("explain", "t.rarekin", "t.csv", "--row", 1, "--report", "page.html")
    text = opened(tmp_path / "page.html").text
    assert "price is 15 , days 4 ." in text
    assert "price ? 10 20 days ? 3 5" in text


def test_with_several_classes_no_threshold_is_offered(rarekin, claims, write, tmp_path):
    rarekin("fit", claims.fit[1], "--target", "channel", "--id", "claim", "--report", "fit.html")
    text = opened(tmp_path / "fit.html").text
    assert "Class by class" in text
    assert "--threshold" not in text
    said = rarekin("explain", "past.rarekin", claims.new_file, "--row", "01001", "--report", "why.html")
    answer = pl.read_csv(said.stdout.encode()).row(0, named=True)
    probability = answer[f"p_{answer['prediction']}"]
    assert f"“{answer['prediction']}” is {probability:.1%}" in opened(tmp_path / "why.html").text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("name", ["fit", "explain"])
def test_a_browser_shows_the_page_without_complaint(name, pages, tmp_path):
    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync dump-dom"
    )
    flags += " disable-component-update enable-logging=stderr"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
    shown = subprocess.run(
        [*command, (pages / f"{name}.html").as_uri()], capture_output=True, encoding="utf-8", check=True
    )
    assert ODD_COLUMN in Page(shown.stdout).text
    assert "CONSOLE" not in shown.stderr
