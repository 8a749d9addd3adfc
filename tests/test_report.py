import shutil

import numpy as np
import pytest
from defects import DEFECTS, build, sound_episodes, write_with_fr3ds
from helpers import cli, write_motion

import fr3ds

FLAGS = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
FLAGS += ["--disable-component-update", "--disable-sync"]
HOSTILE = "</script><img src=x onerror=alert(1)> {{ 7 * 7 }} 컵"


@pytest.fixture(scope="module")
def browse():
    """Opens a page in Chromium. A request for anything else, a script error or a dialog fails the test."""
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    surprises = []
    with sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_context(offline=True)

        def visit(path):
            page = context.new_page()
            page.on("request", lambda request: request.url == path.as_uri() or surprises.append(request.url))
            page.on("pageerror", surprises.append)
            page.on("dialog", surprises.append)
            page.goto(path.as_uri())
            return page

        yield visit
    assert surprises == []


def test_the_page_shows_findings_pictures_and_text_as_text(browse, tmp_path):
    episodes = sound_episodes()
    episodes[2]["observation.images.agent"][:] = 0
    episodes[1]["task"] = HOSTILE
    done = cli("report", write_with_fr3ds(tmp_path / "<b>보고서", episodes), "-o", tmp_path / "page.html")
    assert (done.returncode, done.stderr) == (0, "")
    page = browse(tmp_path / "page.html")
    assert page.inner_text("h1") == "<b>보고서" and page.inner_text("#verdict") == "OK: 0 errors, 1 warning"
    assert page.locator("h3").first.inner_text() == "Episode 2 camera-black"
    assert "keeps 100% of the demonstrated pace" in page.inner_text("body")
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 1 + 3 * (6 + 2) and min(widths) >= 160
    page.fill("#filter", "컵")
    assert page.locator("#episodes td").all_inner_texts() == ["1", "64", HOSTILE, "command", "", ""]
    assert str(tmp_path) not in (tmp_path / "page.html").read_text()


def test_ten_thousand_episodes_stay_small_and_can_be_sorted(browse, tmp_path):
    random = np.random.default_rng(0)
    states = [random.normal(size=(9 if number == 7777 else 4, 2)) for number in range(10_000)]
    fr3ds.report(write_motion(tmp_path / "many", states, [-state for state in states]), tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 1e6
    page = browse(tmp_path / "page.html")
    page.click("#next")
    assert page.inner_text("#shown") == "51 to 100 of 10000"
    page.click("#episodes th >> text=frames")
    assert page.locator("#episodes td").all_inner_texts()[:2] == ["7777", "9"]


@pytest.mark.parametrize(
    "name", ["info_cut_short", "parquet_without_footer", "no_episode_table", "video_cut_short", "nan_in_the_action"]
)
def test_a_broken_dataset_gets_a_page(tmp_path, name):
    sound = write_with_fr3ds(tmp_path / "sound", sound_episodes())
    result = fr3ds.report(build(name, tmp_path / "broken", sound, write_with_fr3ds), tmp_path / "page.html")
    page = result.output.read_text()
    assert "FAILED" in page and f"error: {DEFECTS[name]}" in page and str(tmp_path) not in page


def test_only_a_report_is_replaced(converted, tmp_path):
    (tmp_path / "mine.html").write_text("my own page")
    with pytest.raises(fr3ds.UsageError, match="not a report"):
        fr3ds.report(converted, tmp_path / "mine.html")
    assert (tmp_path / "mine.html").read_text() == "my own page"
