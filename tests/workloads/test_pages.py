"""Each kind of report in a browser: on a desktop, on a phone and in print."""

import html
import re
from dataclasses import replace

import numpy as np
import pytest

from tests.browser import PAINTED, PHONE, assert_prints_whole, assert_usable, chart, open_page
from tests.support import tiger, tiger_json
from tiger.tables.site import load_site
from workloads import Experiment, Trace, Zipf, run_sweep, simulate, write_report, write_sweep_report
from workloads.cooling import report as cooling
from workloads.cooling.load import at_utilization
from workloads.cooling.weather import Weather
from workloads.cooling.year import run_year

SITE = load_site("small")
TRACE = Zipf(files=100, duration_s=3 * 3_600, rate_per_s=0.05).trace()
POLICIES = ["random", "sortpart", "coolest-inlet", "tiger", "min-energy"]
SWEPT = {"site": "small", "zipf.files": 20, "zipf.duration_s": "1h", "zipf.rate_per_s": 0.01}


def cooling_page(days):
    site, hour = load_site("pod"), np.datetime64("2001-01-01T00") + np.arange(24 * days)
    weather = Weather(hour, np.full(len(hour), 12.0))
    years = run_year(site, weather, at_utilization(site, 0.6), ["fixed-22", "fixed-26"])
    return cooling.page(site, years, weather, {}), years["fixed-22"].summary()


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    results = {name: simulate(SITE, TRACE, name) for name in POLICIES}
    results["sortpart"] = replace(results["min-energy"], policy="sortpart")
    write_report(SITE, results, folder / "policies.html", {"seed": 7, "trace": "a<b>.csv"})
    (folder / "log.csv").write_text("job,submit_s,run_s,cores\na,0,6000,4\nb,30,9000,40\n")
    tiger("jobs", "compute", "log.csv", "--report", "jobs.html", cwd=folder)
    cooling_page(30)[0].save(folder / "cooling.html")
    timers = {"power.idle_timeout_s": ["10m", "1m", "1h"]}
    many = {"zipf.skew": [1.2, 0.6, 0.9], "tariff.price_per_kwh": list(range(1, 14))}
    experiments = [
        Experiment(name="a", set=SWEPT, policies=["random", "tiger"], vary=timers, seeds=2),
        Experiment(name="b", set=SWEPT, policies=["tiger"], vary=many, seeds=1, show=["requests"]),
    ]
    write_sweep_report(run_sweep(experiments, workers=1), folder / "sweep.html")
    return lambda name: (folder / f"{name}.html").as_uri()


@pytest.mark.parametrize("name", ["policies", "jobs", "cooling", "sweep"])
async def test_it_leads_with_the_saving_suits_a_phone_and_prints_whole(pages, name):
    async with open_page(pages(name), **PHONE) as page:
        lead = " ".join((await page.locator(".tile").all_text_contents())[:2])
        assert re.search("saved a year.*kWh.*USD", lead)
        await assert_usable(page)
        await page.set_viewport_size({"width": 1320, "height": 900})
        await assert_prints_whole(page)


async def test_equal_lines_show_racks_have_numbers_and_a_saved_chart_stands_alone(pages):
    async with open_page(pages("policies")) as page:
        lines = chart(page, "IT and cooling power").locator(".scatterlayer .js-line")
        widths = await lines.evaluate_all(
            "all => all.map(one => parseFloat(one.style.strokeWidth))"
        )
        assert widths[POLICIES.index("sortpart")] > widths[-1] + 2
        assert await chart(page, "Room heat").locator(".xaxislayer-above").text_content() == "012"
        names = set()
        for title in ("Disk states: random", "Disk states: tiger"):
            async with page.expect_download() as saving:
                await page.get_by_role("button", name=title).press("Enter")
            download = await saving.value
            names.add(download.suggested_filename)
            svg = (await download.path()).read_text()
            text = html.unescape(" ".join(re.findall(">([^<]+)<", svg)))
            for part in (title, "disks", "hours", "modelled", "seed = 7", "a<b>.csv"):
                assert part in text
        assert len(names) == 2


async def test_a_sweep_keeps_colours_order_and_digits_and_says_what_it_leaves_out(pages):
    async with open_page(pages("sweep")) as page:
        traces = await page.locator(".plot").evaluate_all("all => all.flatMap(plot => plot.data)")
        assert len({one["marker"]["color"] for one in traces if one["name"] == "tiger"}) == 1
        for trace in traces:
            assert trace["x"] in (sorted(trace["x"]), ["1m", "10m", "1h"])
        ticks = await chart(page, "Cold reads").locator(".xtick").all_text_contents()
        assert ticks == ["1m", "10m", "1h"]
        cells = await page.get_by_role("cell", name="±").all_text_contents()
        assert cells and all(float(cell.split("±")[1]) > 0 for cell in cells)
        await page.get_by_text("Only 12 of 13 settings have charts").wait_for()


async def test_one_request_gives_a_note_and_points_and_a_plant_gives_a_useful_map(tmp_path):
    site, trace = load_site("small", {"cooling.model": "plant"}), Trace.from_arrays(0, 0, 0, 1)
    results = {name: simulate(site, trace, name) for name in ("random", "min-energy")}
    write_report(site, results, tmp_path / "report.html")
    async with open_page((tmp_path / "report.html").as_uri()) as page:
        await page.get_by_text("too short to show a saving").wait_for()
        assert await page.locator(".tile, td").filter(has_text="a year").count() == 0
        for plot in await page.locator(".plot").all():
            assert await plot.evaluate(PAINTED), await plot.get_attribute("aria-label")
        cells = await page.locator(".heatmap-label").all_text_contents()
        assert len(cells) == 12 and min(map(float, cells)) > 100


def test_any_span_of_weather_is_named_and_gives_the_same_yearly_bill():
    titles = {30: "30 days, 1 Jan to 30 Jan", 45: "45 days", 365: "a year", 730: "2 years"}
    for days, title in titles.items():
        page, summary = cooling_page(days)
        assert page.title.startswith(f"Cooling over {title}") and bool(page.notes) == (days < 365)
        by_hand = summary["peak_kw"] * (8_760 * 0.0596 + 12 * 12)
        assert summary["cost_per_year"] == pytest.approx(by_hand)


def test_a_job_policy_that_ends_sooner_is_charged_for_the_idle_site(tmp_path):
    (tmp_path / "log.csv").write_text("job,submit_s,run_s,cores\na,0,3600,1\nb,0,3600,1\n")
    idle = "idle = (cluster.free == cluster.cores).all()"
    one_at_a_time = "return (cluster.free.cumsum() == cluster.free[0]) * 1 if idle else None"
    (tmp_path / "slow.py").write_text(
        f"def policy(cluster, job):\n    {idle}\n    {one_at_a_time}\n"
    )
    arguments = "jobs", "compute", "log.csv", "--policy", "slow.py", "fcfs"
    slow, quick = tiger_json(*arguments, cwd=tmp_path)["policies"].values()
    assert (slow["makespan_s"], quick["makespan_s"]) == (7_200, 3_600)
    assert slow["span_s"] == quick["span_s"] == 7_200
    assert quick["it_energy_j"] == pytest.approx(slow["it_energy_j"], rel=1e-3)
