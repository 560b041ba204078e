import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB

from rarekin import RareClassifier, RarekinError, compare, write_report
from rarekin.reports.comparison_page import comparison_page
from rarekin.reports.figures import indistinguishable

ODD_NAMES = ["<script>alert(1)</script>", "$x$", r"$\nope{$", "_a & b", "数据"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href", "xlink:href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def table(seed):
    rng = np.random.default_rng(seed)
    y = np.arange(60) < 15
    return rng.normal(size=(60, 2)) + 2 * y[:, None], np.where(y, "<b>", "ok")


@pytest.fixture(scope="module")
def comparison():
    methods = {"$x$": GaussianNB(), "<script>": DummyClassifier(), r"$\nope{$": "c45"}
    return compare({name: table(seed) for seed, name in enumerate(ODD_NAMES)}, methods, folds=3, n_jobs=1)


@pytest.fixture(scope="module")
def html(comparison):
    return comparison_page(comparison)


def test_it_leads_with_the_conclusion_and_has_every_part(comparison, html):
    texts = Page(html).texts
    parts = [
        "Data sets",
        "AUC",
        "F1",
        "Accuracy",
        "Box plots",
        "Mean ranks",
        "Critical-difference diagram",
        "Run times",
    ]
    places = [texts.index(text) for text in (comparison.conclusion(), *parts)]
    assert places == sorted(places)
    assert "Holm's procedure: $x$ against each other method" in texts
    assert "Wins" in texts


def test_the_best_score_of_each_data_set_is_in_bold(comparison, html):
    section = html[html.index("<h2>AUC</h2>") :].partition("<tfoot>")[0]
    scores = comparison.scores().drop("dataset").rows()
    expected = [f"{100 * score:.2f}" for row in scores for score in row if score > max(row) - 1e-12]
    assert re.findall("<strong>(.*?)</strong>", section) == expected


def test_it_needs_no_other_file_and_shows_names_as_typed(html):
    page = Page(html)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert not page.tags & {"script", "link", "b"}
    assert {*ODD_NAMES, "<b>"} <= set(page.texts)
    box_plots = Page(html[html.index("<svg") : html.index("</svg>")])
    assert {"$x$", "<script>", r"$\nope{$"} <= set(box_plots.texts)


@pytest.mark.filterwarnings("ignore::rarekin.RarekinWarning")
@pytest.mark.parametrize("n_sets", [1, 2])
@pytest.mark.parametrize("methods", [["c45"], ["c45", GaussianNB(priors=[2])], [GaussianNB(priors=[2])]])
def test_few_or_failed_runs_get_a_page_without_rank_tests(methods, n_sets):
    html = comparison_page(compare([table(seed) for seed in range(n_sets)], methods, folds=2, n_jobs=1))
    assert "need at least two data sets" in html
    assert (">failed<" in html) == (methods != ["c45"])
    assert ">nan<" not in html


def test_a_model_in_place_of_a_comparison_is_refused(tmp_path):
    with pytest.raises(RarekinError, match="a verb of Model returns; got a RareClassifier"):
        write_report(RareClassifier(), tmp_path / "page.html")


def test_bars_join_the_longest_runs_within_the_critical_difference():
    assert indistinguishable(np.array([1, 1.5, 2.2, 2.4, 5]), 1) == [(1, 1.5), (1.5, 2.4)]
    assert indistinguishable(np.array([1.0, 2.0]), 1) == []


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_browser_shows_the_names_as_text(comparison, tmp_path):
    write_report(comparison, tmp_path / "page.html")
    offline = ["background-networking", "component-update", "sync", "quic", "gpu"]
    command = ["chromium", "--headless", "--no-first-run", *(f"--disable-{what}" for what in offline)]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    command += ["--dump-dom", (tmp_path / "page.html").as_uri()]
    page = Page(
        subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=300).stdout
    )
    assert "svg" in page.tags
    assert "script" not in page.tags
    assert set(ODD_NAMES) <= set(page.texts)
