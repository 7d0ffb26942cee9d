"use strict";

const axis = {
  gridcolor: "#e9edf1", linecolor: "#c5cdd6", zeroline: false, automargin: true,
  ticklabelstandoff: 4, title: { standoff: 8, font: { size: 12 } },
};
const template = {
  layout: {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#46525f" },
    margin: { l: 8, r: 8, t: 8, b: 8 },
    xaxis: { ...axis, showgrid: false, showline: true },
    yaxis: { ...axis, hoverformat: ",.4~r", separatethousands: true },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal" },
    hoverlabel: { bgcolor: "white", bordercolor: "#c5cdd6", font: { color: "#17212b" }, namelength: -1 },
    bargap: 0.3,
  },
};
const config = { responsive: true, displayModeBar: false, showTips: false };
const PRINTED = { width: 660, height: 250 }; // within the margins of A4 and of Letter
const SAVED = { width: 900, height: 420, lineChars: 135, lineHeight: 16 };

const figureOf = (plot) => JSON.parse(plot.nextElementSibling.textContent);
const allPlots = () => [...document.querySelectorAll(".plot")];

// `uirevision` keeps the reader's zoom and hidden series when a live page draws again.
function draw(plot, size = { autosize: true }) {
  const { data, layout } = figureOf(plot);
  return Plotly.react(plot, data, { template, uirevision: "kept", ...layout, ...size }, config);
}

// One figure a task, so that the page scrolls while the rest are drawn.
async function drawAll(plots) {
  for (const plot of plots) {
    await draw(plot);
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.dataset.drawn = Number(document.body.dataset.drawn ?? 0) + 1;
}

// A saved chart stands alone, so it carries its title and all that the page says of its source.
function save(card) {
  const plot = card.querySelector(".plot");
  const texts = (root, selector) => [...root.querySelectorAll(selector)].map((one) => one.textContent);
  const settings = [...document.querySelectorAll('[aria-label="Settings (Method)"] tr:has(td)')];
  const lines = [
    ...texts(card, "p"),
    texts(document, ".lead > *").join(". "),
    ...texts(card.closest("section").firstChild, "p"),
    settings.map((row) => texts(row, "td").join(" = ")).join("; "),
  ].flatMap((text) => text.match(new RegExp(`.{1,${SAVED.lineChars}}(?:\\s|$)|.{${SAVED.lineChars}}`, "gu")) ?? []);
  const escaped = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  const [title] = texts(card, "h3");
  const subtitle = { text: lines.map(escaped).join("<br>"), font: { size: 11 } };
  const top = 85 + SAVED.lineHeight * lines.length;
  const layout = {
    ...plot.layout,
    title: { text: escaped(title), subtitle, x: 0, y: 1, yanchor: "top", pad: { l: 12, t: 24 } },
    margin: { t: top, l: 12, r: 12, b: 12 },
  };
  const name = `${texts(document, "h1")} ${allPlots().indexOf(plot) + 1} ${title}`;
  const filename = name.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "-");
  const size = { width: SAVED.width, height: SAVED.height + top };
  return Plotly.downloadImage({ data: plot.data, layout }, { format: "svg", filename, ...size });
}

document.addEventListener("click", ({ target }) => {
  if (target.matches(".card > button")) save(target.parentElement);
});

// Plotly would take a swipe for a zoom, and keep the page from scrolling.
document.addEventListener("touchstart", (event) => event.stopPropagation(), { capture: true });

addEventListener("beforeprint", () => {
  for (const fold of document.querySelectorAll(".alerts details")) fold.open = true;
  for (const plot of allPlots()) draw(plot, PRINTED);
});
addEventListener("afterprint", () => drawAll(allPlots()));

const firstDrawn = drawAll(allPlots());
