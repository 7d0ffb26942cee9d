"""One HTML file that needs no network. All text is escaped here: pass users' text as it is."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from html import escape
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

from monitor.charts.figures import Figure
from tiger.durable import output_file
from tiger.site.model import Site

_ALERTS_UNFOLDED = 5


@dataclass(frozen=True)
class Tile:
    """A headline figure."""

    label: str
    value: str
    note: str = ""
    tone: Literal["plain", "good", "bad"] = "plain"


@dataclass(frozen=True)
class Table:
    """The first `text_columns` columns are aligned left, and the rest right."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""
    wide: bool = True
    text_columns: int = 1
    if_empty: str = "None yet"
    """With none, a table without rows is hidden."""


@dataclass(frozen=True)
class Details:
    """Preformatted text, folded away."""

    title: str
    text: str


Block = Figure | Table | Details


@dataclass(frozen=True)
class PageSection:
    title: str
    blocks: Sequence[Block]
    note: str = ""


@dataclass(frozen=True)
class HtmlPage:
    title: str
    subtitle: str
    tiles: Sequence[Tile]
    sections: Sequence[PageSection]
    alerts: Sequence[str] = ()
    links: Mapping[str, str] = field(default_factory=dict)
    """The views of a live page: the address for each label."""
    chosen_link: str = ""
    notes: Sequence[str] = ()
    """What a reader must know to take the figures rightly."""

    def save(self, path: str | Path) -> None:
        with output_file(Path(path)) as file:
            file.write(self.html())

    def html(self, script: bytes = b"") -> bytes:
        """The whole page. `script` is our own code, run after the figures are drawn."""
        scripts = [_asset("plotly", "package_data/plotly.min.js"), _asset(__package__, "page.js")]
        scripts += [script] if script else []
        policy = (
            "default-src 'none'; style-src 'unsafe-inline'; img-src data: blob:; "
            f"connect-src 'self'; script-src {' '.join(map(_allowance, scripts))}"
        )
        markup = (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
            f'<link rel="icon" href="data:,"><title>{escape(self.title)} · TIGER</title>'
            f"<style>{_asset(__package__, 'page.css').decode()}</style></head>\n"
            f"<body>{self.body()}\n"
        )
        tagged = (part for source in scripts for part in (b"<script>", source, b"</script>\n"))
        return b"".join([markup.encode(errors="replace"), *tagged, b"</body></html>\n"])

    def body(self) -> str:
        """What changes between two pages; a live page fetches only this."""
        contents = {section.title: f"#s{at}" for at, section in enumerate(self.sections)}
        views = _nav("Span", self.links, self.chosen_link)
        return (
            f"<header><div><b>TIGER</b>{_nav('Sections', contents)}{views}</div></header><main>"
            f'<div class="lead" data-part>{_tag("h1", self.title)}{_tag("p", self.subtitle)}</div>'
            f"{_alerts(self.alerts)}"
            f'<div class="notes" data-part>{_paragraphs(self.notes)}</div>'
            f'<div class="tiles" data-part>{"".join(map(_tile, self.tiles))}</div>'
            f"{''.join(_section(at, section) for at, section in enumerate(self.sections))}</main>"
            '<p class="stale" role="alert"></p>'
        )


def provenance(site: Site | None, settings: Mapping[str, Any]) -> PageSection:
    """What it takes to get the same figures again. `settings` has the seed, inputs and options."""
    rows = [("TIGER version", version("tiger-storage")), *settings.items()]
    blocks: list[Block] = [Table("Settings", (), rows, text_columns=2)]
    if site:
        blocks.append(Details("The site, with every default", site.spec.model_dump_json(indent=2)))
    return PageSection("Method", blocks)


@cache
def _asset(package: str, name: str) -> bytes:
    return files(package).joinpath(name).read_bytes()


@cache
def _allowance(script: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"


def _tag(name: str, text: object, attributes: str = "") -> str:
    return f"<{name}{attributes}>{escape(str(text))}</{name}>"


def _paragraphs(texts: Sequence[str]) -> str:
    return "".join(_tag("p", text) for text in texts)


def _nav(name: str, links: Mapping[str, str], chosen: str = "") -> str:
    anchors = (
        _tag("a", label, f' href="{escape(url)}"' + ' aria-current="page"' * (label == chosen))
        for label, url in links.items()
    )
    return f'<nav aria-label="{name}" data-part>{"".join(anchors)}</nav>' if links else ""


def _alerts(alerts: Sequence[str]) -> str:
    """The fold is no part, so it stays open when a live page changes."""
    first, more = alerts[:_ALERTS_UNFOLDED], alerts[_ALERTS_UNFOLDED:]
    return (
        f'<div class="alerts"><div role="alert" data-part>{_paragraphs(first)}</div><details>'
        f"<summary data-part>{len(more):,} more</summary><div data-part>{_paragraphs(more)}</div>"
        "</details></div>"
    )


def _tile(tile: Tile) -> str:
    parts = _tag("span", tile.label) + _tag("strong", tile.value) + _tag("small", tile.note)
    return f'<div class="tile {tile.tone}">{parts}</div>'


def _section(at: int, section: PageSection) -> str:
    cards = "\n".join(_card(block, section.title) for block in section.blocks)
    heading = f"<div data-part>{_tag('h2', section.title)}{_tag('p', section.note)}</div>"
    return f'\n<section id="s{at}">{heading}<div class="cards">{cards}</div></section>'


def _card(block: Block, section: str) -> str:
    if isinstance(block, Details):
        folded = _tag("summary", block.title) + _tag("pre", block.text)
        return f'<details class="card wide">{folded}</details>'
    name = escape(f"{block.title} ({section})")
    content = _figure(block, name) if isinstance(block, Figure) else _table(block, name)
    return (
        f'<article class="card{" wide" * block.wide}">'
        f"<div data-part>{_tag('h3', block.title)}{_tag('p', block.note)}</div>{content}</article>"
    )


def _figure(figure: Figure, name: str) -> str:
    spec = {"data": figure.data, "layout": figure.layout}
    text = json.dumps(spec, separators=(",", ":"), allow_nan=False, default=lambda a: a.tolist())
    text = text.replace("<", "\\u003c")  # so that no label can end the script element
    return (
        f'<button type="button" aria-label="Save SVG: {name}">Save SVG</button>'
        f'<div class="plot" role="figure" aria-label="{name}"></div>'
        f'<script type="application/json" data-part>{text}</script>'
    )


def _table(table: Table, name: str) -> str:
    def row(tag: str, cells: Sequence[object]) -> str:
        kinds = [' class="text"' * (at < table.text_columns) for at in range(len(cells))]
        return f"<tr>{''.join(map(_tag, [tag] * len(cells), cells, kinds))}</tr>"

    head, body = row("th", table.header), "".join(row("td", cells) for cells in table.rows)
    content = f"<table><thead>{head}</thead>{body}</table>" if body else _tag("p", table.if_empty)
    content *= bool(body or table.if_empty)
    return f'<div class="scroll" role="group" aria-label="{name}" data-part>{content}</div>'
