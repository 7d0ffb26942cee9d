const PARTS = "[data-part]";
const REFRESH_MS = 5000;

// Replace only what changed, so that scrolling, selections and zooms stay as they are.
async function refresh() {
  const url = new URL(`dashboard/body${location.search}`, location.origin + location.pathname);
  const reply = await fetch(url, { signal: AbortSignal.timeout(3 * REFRESH_MS) });
  if (!reply.ok) throw new Error(await reply.text());
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelectorAll(PARTS);
  const shown = document.querySelectorAll(PARTS);
  if (fresh.length !== shown.length) return location.reload();
  const plots = [];
  shown.forEach((part, at) => {
    if (part.innerHTML === fresh[at].innerHTML) return;
    part.replaceChildren(...fresh[at].childNodes);
    if (part.matches("script")) plots.push(part.previousElementSibling);
  });
  await drawAll(plots);
}

firstDrawn.then(async () => {
  const warning = document.querySelector(".stale");
  for (;;) {
    await new Promise((resume) => setTimeout(resume, REFRESH_MS));
    if (document.hidden) continue;
    warning.textContent = await refresh().then(
      () => "",
      (error) => `These figures are out of date. The master gave no update: ${error.message}`,
    );
  }
});
