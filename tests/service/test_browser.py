"""The desk's jobs, in Chromium. Any error in the console, such as a breach of the policy, fails a test."""

import re
import shutil

import polars as pl
import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    errors = []

    def opened(url, width=1300):
        page = browser.new_context(viewport={"width": width, "height": 800}).new_page()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda said: said.type == "error" and errors.append(said.text))
        page.goto(url)
        return page

    yield opened
    for context in browser.contexts:
        context.close()
    assert [each for each in errors if "Failed to load resource" not in each] == []


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        expect(page.locator("body.busy")).to_have_count(0)


def is_open(page, id):
    expect(page.locator("#case h1")).to_have_text(f"claim {id}")


def first_ids(client, n):
    return [case["id"] for case in client.get(f"/cases?limit={n}").json()["cases"]]


def stored(client):
    return [
        (each["id"], each["verdict"], each["note"]) for each in client.get("/verdicts").json()["verdicts"]
    ]


def test_a_review_by_keyboard_alone(serve, model, claims, visit):
    markup = "<img src=x onerror=alert(1)>"
    with serve(model, claims.new.with_columns(remark=pl.lit(markup))) as client:
        a, b, c, d = first_ids(client, 4)
        page = visit(client.link)
        is_open(page, a)
        assert "token" not in page.url
        assert page.locator(".waterfall rect.up").first.bounding_box()["width"] > 20
        press(page, "c")
        page.keyboard.type(f"nay {markup}")
        press(page, "Enter", "y", "n", "u")
        is_open(page, d)
        assert stored(client) == [(a, "yes", f"nay {markup}"), (b, "no", ""), (c, "unsure", "")]
        press(page, "z", "z")
        is_open(page, b)
        press(page, "j", "j", "k")
        is_open(page, c)

        press(page, "d")
        expect(page.locator(".log")).to_contain_text(
            re.compile(rf"yes Reviewer \w+ .*\d.*nay {re.escape(markup)}")
        )
        assert page.locator("img").count() == 0
        press(page, "n", "z")
        assert stored(client) == [(a, "yes", f"nay {markup}")]

        press(page, "o", "/", *"1107", "Enter")
        is_open(page, "01107")
        press(page, "o", "f", *"age", "Tab", *">76", "Enter")
        older = claims.new.filter(pl.col("age") > 76, pl.col("claim") != a)["claim"]
        assert sorted(page.locator("#queue li strong").all_inner_texts()) == older.to_list()


def test_two_reviewers_get_different_cases_and_see_each_others_verdicts(serve, model, claims, visit):
    with serve(model, claims.new[:30]) as client:
        a, b, c = first_ids(client, 3)
        ann = visit(client.link)
        ann.get_by_label("Your name").fill("Ann Ó")
        press(ann, "Enter")
        bo = visit(client.link.partition("?")[0])
        bo.get_by_label("Token").fill(client.link.partition("=")[2])
        bo.keyboard.press("Enter")
        is_open(ann, a)
        is_open(bo, b)
        bo.goto(ann.url)
        expect(bo.locator(".doubt").first).to_contain_text("has this case open")
        press(ann, "y")
        press(bo, "n")
        expect(bo.locator("#toast")).to_contain_text("Ann Ó has decided this case as 'yes'")
        assert stored(client) == [(a, "yes", "")]
        press(bo, "n")
        assert stored(client) == [(a, "no", "")]
        is_open(ann, b)
        is_open(bo, c)


def test_learning_reorders_the_queue_and_leaves_the_open_case(serve, model, claims, visit):
    with serve(model, claims.new, learns=True) as client:
        first, *others = first_ids(client, 13)
        page = visit(client.link)
        page.get_by_label("Note").fill("Half a thou")
        risks = page.locator("#queue li .number").all_inner_texts()
        for id in others:
            client.post("/verdicts", json={"id": id, "verdict": "no"})
        expect(page.locator("#status")).to_contain_text("Learned from 12 verdicts")
        assert page.locator("#queue li:has([aria-current]) .number").inner_text() != risks[0]
        is_open(page, first)
        expect(page.get_by_label("Note")).to_have_value("Half a thou")
        expect(page.get_by_label("Note")).to_be_focused()
        page.get_by_role("link", name="Progress").click()
        expect(page.locator(".tile .value")).to_have_text(["12", "0", "0%", re.compile(r"\d%")])
        page.get_by_role("button", name="Use this one").last.click()
        expect(page.locator("#status")).to_contain_text("Learning paused")


def test_from_an_empty_desk_to_a_download_in_a_narrow_window(serve, fitted, claims, visit):
    def upload(content):
        page.locator("[type=file]").set_input_files(
            {"name": "a.csv", "mimeType": "text/csv", "buffer": content}
        )
        page.get_by_role("button", name="Add to the queue").click()

    with serve(fitted(claims.past, "amount", id="claim")) as client:
        page = visit(client.link, width=360)
        upload(b"claim,age\n1,30\n")
        expect(page.locator("#toast")).to_contain_text("'channel'")
        upload(claims.new[:2].drop("amount").write_csv().encode())
        expect(page.locator("#toast")).to_contain_text("Added 2 new cases")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        expect(page.get_by_role("button", name="Unsure")).to_be_in_viewport()
        press(page, "a", *"120.5", "Enter", "n")
        expect(page.locator("#case h1")).to_have_text("Every case is decided")
        page.get_by_role("link", name="Progress", exact=True).click()
        with page.expect_download() as download:
            page.get_by_role("link", name="CSV").click()
        assert pl.read_csv(download.value.path())["verdict"].to_list() == [120.5, 0]
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.goto(page.url.removesuffix("progress") + "?show=decided")
    press(page, "u")
    expect(page.locator("#toast")).to_contain_text("The server doesn't answer")
