import numpy as np
import plotly.graph_objects as go
import pytest

from monitor import charts
from tests.browser import HOSTILE, open_page
from tiger.tables.site import load_site

SITE = load_site("archive")


def every_figure(text):
    series = {text: [1.0, np.nan], "other": [2.0, np.inf]}
    axes = {"x_title": text, "y_title": text}
    dates = np.array([0, 60], "datetime64[s]")
    return [
        charts.room_map(text, SITE, np.arange(50), unit=text, span=(0, 60)),
        charts.grid(text, [0, 1], [text, "idle"], columns=[0, 1], rows=[0, 0], labels=[text] * 2),
        charts.lines(text, [1, 2], series, limit=(text, 3), log_y=True, **axes),
        charts.stacked(text, dates, series, **axes),
        charts.bars(text, [text, "2024"], series, **axes),
        charts.points(text, {text: {"x": [1], "y": [2], "y_error": [1], "label": [text]}}, **axes),
        charts.starts_against_budget(text, SITE, series | {"other": [3]}),
    ]


def test_plotly_knows_every_key():
    for figure in every_figure("name"):
        assert go.Figure(figure.data, figure.layout).data


def test_the_room_map_puts_each_node_in_its_rack_and_slot():
    (trace,) = charts.room_map("", SITE, np.arange(50)).data
    assert trace["z"][0] == [0, 5, 10, 15, 20, None, 25, 30, 35, 40, 45]
    assert (trace["z"][4][6], trace["text"][4][6]) == (29, "node29")


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (0.012345, "0.0123"), (12.34, "12.3"), (-1234567.8, "-1,234,568"), (np.nan, "n/a")],
)
def test_number(value, text):
    assert charts.number(value) == text


async def test_the_page_works_offline_keeps_text_as_text_and_saves_svg(tmp_path):
    text = HOSTILE
    table = charts.Table(text, [text], [[text]], text)
    section = charts.PageSection(text, [*every_figure(text), table, charts.Details(text, text)])
    sections = [section, charts.provenance(SITE, {"seed": 7, text: text})]
    charts.HtmlPage(text, text, [charts.Tile(text, text, text)], sections, [text]).save(
        tmp_path / "p.html"
    )
    async with open_page((tmp_path / "p.html").as_uri(), offline=True) as page:
        assert await page.locator(".plot:has(svg)").count() == 7
        assert await page.locator("img, main a").count() == 0
        for selector in ("h1", "td", ".tile strong", ".legendtext", ".card:nth-child(3) .xtitle"):
            assert await page.locator(selector).first.text_content() == text
        async with page.expect_download() as download:
            await page.get_by_text("Save SVG").nth(2).click()
        saved = await (await download.value).path()
        assert saved.read_text().startswith("<svg") and "other" in saved.read_text()
