"""The backtest report, opened from disk: on a desktop, on a phone and printed."""

import io
import json
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from pypdf import PdfReader

SCRIPT = "<script>document.title='run'</script>"
POLICY = f"""
[costs]
currency = "EUR"
false_positive = {{ fixed = 10, rate = 0.1 }}
false_negative = {{ fixed = 15, rate = 1 }}
segments."{SCRIPT}".false_positive = {{ fixed = 1 }}
[scores]
calibrated = true
[review]
cost = 3
[capacity]
reviews = 22
"""
LONG_SEGMENT = "a_segment_with_a_long_name_" * 3
PHONE = {"width": 360, "height": 640}
DESKTOP = {"width": 1280, "height": 720}
MIN_CHART_TEXT_PX = """() => Math.min(...[...document.querySelectorAll("svg text")].map(text => {
    const matrix = text.getScreenCTM();
    return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(matrix.a, matrix.b);
}))"""
OVERFLOWING_TEXT = """() => [...document.querySelectorAll("td, th, dd, pre, .pill, svg text")]
    .filter(element => {
        const box = element.getBoundingClientRect();
        const container = element.closest("svg, article, .sheet").getBoundingClientRect();
        const isClipped = !element.closest("svg") && element.scrollWidth > element.clientWidth + 1;
        return box.width && (isClipped || box.left < container.left - 1
            || box.right > Math.min(container.right + 1, innerWidth));
    }).map(element => element.textContent)"""


def write_history(path, row_count=4000):
    """Write simulated rows that have `SCRIPT` as a segment and as a second score's column name."""
    rng = np.random.default_rng(0)
    score = rng.beta(0.2, 4, row_count)
    columns = {
        "timestamp": 1_600_041_600_000 + np.arange(row_count) * 86_400,
        "amount": rng.lognormal(9, 1, row_count).round(2),
        "segment": [SCRIPT, LONG_SEGMENT] * (row_count // 2),
        "score": score,
        SCRIPT: score * rng.random(row_count),
        "label": rng.random(row_count) < score,
    }
    pl.DataFrame(columns).write_csv(path)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The report's URL, and the JSON output of the same run."""
    directory = tmp_path_factory.mktemp("report")
    write_history(directory / "history.csv")
    (directory / "policy.toml").write_text(POLICY)
    command = [Path(sys.executable).with_name("fraud-triage"), "backtest", "history.csv"]
    options = ["--policy", "policy.toml", "--json", "--report", "report.html", "--versus", SCRIPT]
    output = json.loads(subprocess.check_output([*command, *options], cwd=directory))
    return (directory / "report.html").as_uri(), output


def test_report_shows_the_cost_and_every_chart_without_scripts_or_requests(new_page, report):
    report_url, output = report
    requested_urls = []
    page = new_page()
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(report_url)

    assert page.inner_text("h1") == f"This policy would have cost EUR\u00a0{output['cost']:,.0f}"
    assert page.locator("figure svg").count() == 11
    assert page.locator("script").count() == 0
    assert page.get_by_role("rowheader", name=SCRIPT).count() == 2
    assert requested_urls == [report_url]
    element_ids = page.locator("[id]").evaluate_all("elements => elements.map(({id}) => id)")
    assert len(element_ids) == len(set(element_ids))


@pytest.mark.parametrize("viewport", [PHONE, DESKTOP], ids=["phone", "desktop"])
def test_answers_are_on_the_first_screen_and_all_text_is_legible(new_page, report, viewport):
    report_url, output = report
    page = new_page(viewport=viewport)
    page.goto(report_url)

    assert len(output["answers"]) == 4
    for name, answer in output["answers"].items():
        headline = page.locator(f".cards a[href='#{name}'] b")
        box = headline.bounding_box()
        assert headline.inner_text() == answer["headline"]
        assert box["y"] + box["height"] <= viewport["height"]
        assert page.inner_text(f"#{name} .answer") == f"{answer['headline']}. {answer['detail']}"
    assert page.evaluate(MIN_CHART_TEXT_PX) >= 10
    assert page.evaluate(OVERFLOWING_TEXT) == []
    assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
    saving = output["baselines"]["approve_all"] - output["cost"]
    assert page.locator(".strategies").get_by_text(f"{saving:,.0f}", exact=True).is_visible()


@pytest.mark.parametrize("paper_format", ["A4", "Letter"])
def test_every_table_row_is_printed_whole(new_page, report, paper_format):
    page = new_page()
    page.goto(report[0])
    rows = page.locator("tr, dl > div").all_text_contents()
    pdf = PdfReader(io.BytesIO(page.pdf(format=paper_format)))

    def normalize_text(text):
        return "".join(unicodedata.normalize("NFKC", text).split())

    printed_text = normalize_text("".join(pdf_page.extract_text() for pdf_page in pdf.pages))
    assert len(rows) > 50
    assert [row for row in rows if normalize_text(row) not in printed_text] == []
