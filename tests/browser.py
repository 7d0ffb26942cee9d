"""A real Chromium, for the pages that TIGER writes and serves."""

from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.support import program

HOSTILE = "</script><img src=x onerror=alert(1)><a href='//x'>%{x}&amp;\"</a>"
PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}
PAINTED = """plot => {
    const frame = plot.querySelector(".nsewdrag").getBoundingClientRect();
    return [...plot.querySelectorAll(".js-fill, .point, .hm image")]
        .map(mark => mark.getBoundingClientRect()).filter(box => box.width && box.height)
        .map(box => [box.left, box.right].map(x => (x - frame.left) / frame.width));
}"""
"""Where a chart has areas, bars, dots or cells, as shares of its width."""
_A4_WIDTH = int((210 - 2 * 12) / 25.4 * 96)
_PAST = """right => [...document.querySelectorAll("nav a, .tile, .card, .main-svg, .colorbar")]
    .filter(one => one.getBoundingClientRect().right > right + 1).map(one => one.textContent)"""


@asynccontextmanager
async def open_page(url, **context):
    """The page once it is drawn. It must raise no error and fetch nothing from elsewhere."""
    faults = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program("chromium"))
        page = await browser.new_page(**{"viewport": {"width": 1320, "height": 900}} | context)
        page.set_default_timeout(120_000)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        own = (url.partition("?")[0], "data:", "blob:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request))
        await page.goto(url)
        await page.wait_for_selector("body[data-drawn]")
        yield page
        await browser.close()
    assert not faults


def chart(page, title):
    return page.get_by_role("figure", name=title).first


async def assert_usable(page):
    """Nothing is cut off, controls have names of their own, and a swipe over a chart scrolls."""
    width = page.viewport_size["width"]
    assert await page.evaluate(_PAST, width) == []
    assert await page.evaluate("document.documentElement.scrollWidth") <= width
    names = await page.locator("button, a, summary").evaluate_all(
        "all => all.map(one => one.ariaLabel ?? one.textContent + (one.hash ?? ''))"
    )
    assert len(set(names)) == len(names)
    if await page.evaluate("navigator.maxTouchPoints"):
        await _assert_swipe_scrolls(page, page.locator(".plot:has(svg)").first)


async def _assert_swipe_scrolls(page, plot):
    await plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
    view = "plot => [scrollY, plot.layout.xaxis.range, plot.layout.yaxis.range]"
    before, box = await plot.evaluate(view), await plot.locator(".nsewdrag").bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] - 10
    session = await page.context.new_cdp_session(page)
    touches = [("touchStart", 0), *(("touchMove", up) for up in range(20, 140, 20))]
    for kind, up in touches:
        points = [{"x": x + up / 4, "y": y - up}]
        await session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    await session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    await page.wait_for_function("from => scrollY > from + 50", arg=before[0], timeout=20_000)
    assert (await plot.evaluate(view))[1:] == before[1:]


async def assert_prints_whole(page):
    """Chromium prints the charts as `beforeprint` leaves them, and gives them no time to resize."""
    await page.evaluate("""addEventListener("beforeprint", () => window.printed =
        [...document.querySelectorAll(".plot")].map(plot =>
            plot.querySelector("svg").width.baseVal.value))""")
    assert (await page.pdf(format="A4")).startswith(b"%PDF")
    assert max(await page.evaluate("printed")) <= _A4_WIDTH - 34  # a card's border and padding
    await page.emulate_media(media="print")
    await page.set_viewport_size({"width": _A4_WIDTH, "height": 1000})
    tables = "all => all.filter(one => one.scrollWidth > one.clientWidth).map(one => one.ariaLabel)"
    assert await page.locator(".scroll").evaluate_all(tables) == []
