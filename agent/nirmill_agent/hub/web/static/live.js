// Keeps the page's live parts up to date, and says so plainly when it cannot.

import { drawCharts } from "./charts.js";
import { reloadWhen, statusNow } from "./recover.js";
import { words } from "./words.js";

// The hub sends something every second.
const SILENCE_MS = 5000;
const PATIENCE_MS = 15000;

const pulse = document.getElementById("pulse");
let source, watchdog, isLeaving;

// Fires "updated" and "lost". Its hubTime is that of the last update.
export const news = new EventTarget();

function show(isLive) {
  pulse.textContent = isLive ? words.live : words.lost;
  document.body.classList.toggle("is-live", isLive);
  document.body.classList.toggle("is-cut-off", !isLive);
  document.getElementById("cut-off").hidden = isLive;
  // What is only true now, such as "2 s ago", gives way. A new stream sends every part again.
  if (!isLive) for (const claim of document.querySelectorAll("[data-when-lost]")) claim.textContent = claim.dataset.whenLost;
  news.dispatchEvent(new Event(isLive ? "updated" : "lost"));
}

function expectNews() {
  clearTimeout(watchdog);
  watchdog = setTimeout(() => {
    show(false);
    connect();
  }, SILENCE_MS);
}

function leave() {
  source.close();
  if (isLeaving) return;
  show(false);
  clearTimeout(watchdog);
  document.querySelector("main").replaceChildren();
  reloadWhen((status) => status > 0 && status < 500);
}

// What the operator has typed, chosen or opened, and what uPlot has drawn, is not the hub's to replace.
const callbacks = {
  beforeNodeMorphed(old, fresh) {
    if (old.dataset?.chart && fresh.dataset?.chart) {
      old.dataset.chart = fresh.dataset.chart;
      old.ariaLabel = fresh.ariaLabel;
      return false;
    }
    return (old.tagName !== "INPUT" || old.type === "hidden") && !(old.tagName === "SELECT" && old.textContent === fresh.textContent);
  },
  beforeAttributeUpdated: (name) => name !== "open" && name !== "aria-disabled",
};

function connect() {
  source?.close();
  const stream = (source = new EventSource(pulse.dataset.url));
  stream.onmessage = (event) => {
    // Each later update holds only what has changed, so after a failed one the stream is of no use.
    const take = stream.onmessage;
    stream.onmessage = null;
    for (const [id, html] of Object.entries(JSON.parse(event.data))) {
      // A page leaves out the parts that are not for its reader's role.
      const part = document.getElementById(id);
      if (part) Idiomorph.morph(part, html, { morphStyle: "innerHTML", callbacks });
    }
    drawCharts();
    stream.onmessage = take;
    news.hubTime = event.lastEventId;
    show(true);
    expectNews();
  };
  stream.addEventListener("gone", leave);
  // A browser gives a stream up for good when it is refused, as after the end of a session.
  stream.onerror = async () => {
    if (stream.readyState === EventSource.CLOSED && [401, 403, 404].includes(await statusNow())) leave();
  };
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
document.addEventListener("visibilitychange", followVisibility);
followVisibility();

// The Back button may bring a page out of memory, after its reader has signed out.
addEventListener("pagehide", ({ persisted }) => persisted && (document.body.hidden = true));
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

// A form may end this session and begin another. Reloading for the first would lose its answer.
addEventListener("submit", (event) => {
  if (event.defaultPrevented) return;
  isLeaving = true;
  setTimeout(() => (isLeaving = false), PATIENCE_MS);
});

// Such a link changes what the stream shows, and leaves the scrolling and the typing alone.
addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const url = new URL(pulse.dataset.url, location.href);
  for (const [name, value] of new URLSearchParams(link.search)) url.searchParams.set(name, value);
  pulse.dataset.url = url;
  history.replaceState(null, "", link.href);
  connect();
});
