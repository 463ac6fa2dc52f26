// Keeps the page's live parts up to date, and says so plainly when it cannot.

import { drawCharts } from "./charts.js";

// The hub sends something every second.
const SILENCE_MS = 5000;

const pulse = document.getElementById("pulse");
let source, watchdog;

function show(isLive) {
  pulse.textContent = isLive ? "Live" : "Not live";
  document.body.classList.toggle("is-live", isLive);
  document.body.classList.toggle("is-cut-off", !isLive);
  document.getElementById("cut-off").hidden = isLive;
}

function expectNews() {
  clearTimeout(watchdog);
  watchdog = setTimeout(async () => {
    show(false);
    connect();
    const answer = await fetch(location.href, { method: "HEAD" }).catch(() => null);
    if (answer?.status === 401) location.reload();
  }, SILENCE_MS);
}

// What the operator has typed or opened, and what uPlot has drawn, is not the hub's to replace.
const callbacks = {
  beforeNodeMorphed(old, fresh) {
    if (old.dataset?.chart && fresh.dataset?.chart) {
      old.dataset.chart = fresh.dataset.chart;
      return false;
    }
    return old.tagName !== "INPUT";
  },
  beforeAttributeUpdated: (name) => name !== "open",
};

function connect() {
  source?.close();
  source = new EventSource(pulse.dataset.url);
  source.onmessage = (event) => {
    for (const [id, html] of Object.entries(JSON.parse(event.data))) {
      Idiomorph.morph(document.getElementById(id), html, { morphStyle: "innerHTML", callbacks });
    }
    drawCharts();
    show(true);
    expectNews();
  };
  source.addEventListener("gone", () => location.reload());
  expectNews();
}

// A browser allows only six connections to one server, so hidden tabs give theirs up.
function followVisibility() {
  if (document.hidden) {
    source?.close();
    clearTimeout(watchdog);
  } else {
    connect();
  }
}

drawCharts();
if (pulse) {
  document.addEventListener("visibilitychange", followVisibility);
  followVisibility();
}
