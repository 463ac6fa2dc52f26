// Draws each element's data-chart, and tells what is under the pointer.

import { curve } from "./curves.js";
import { colour } from "./drawing.js";
import { trend } from "./trends.js";

const drawn = new Map();

function plot(element) {
  const spec = JSON.parse(element.dataset.chart);
  const { options, data, pointAt } = (spec.kind === "trend" ? trend : curve)(spec, element.clientHeight);
  const size = { width: element.clientWidth, height: element.clientHeight };
  const chart = new uPlot({ ...size, legend: { show: false }, cursor: { show: false }, ...options }, data, element);
  const readout = Object.assign(document.createElement("div"), { className: "readout", hidden: true });
  chart.root.append(readout);
  return { chart, readout, pointAt };
}

export function drawCharts() {
  const scheme = colour("panel");
  const stateOf = (element) => `${element.clientWidth} ${element.clientHeight} ${scheme} ${element.dataset.chart}`;
  for (const [element, { chart, state }] of drawn) {
    if (!element.isConnected || state !== stateOf(element)) {
      chart.destroy();
      drawn.delete(element);
    }
  }
  for (const element of document.querySelectorAll("[data-chart]")) {
    if (!drawn.has(element) && element.clientHeight) drawn.set(element, { ...plot(element), state: stateOf(element) });
  }
}

// A chart is replaced at each new result, even during a click, so its element takes the events.
function pointOf({ target, clientX, clientY }) {
  if (!drawn.has(target) || target.closest("a")) return null;
  const { chart, pointAt } = drawn.get(target);
  const area = chart.over.getBoundingClientRect();
  return pointAt(chart, clientX - area.left, clientY - area.top);
}

addEventListener("pointermove", (event) => {
  const point = pointOf(event);
  for (const [element, { readout }] of drawn) {
    readout.hidden = !(point && element === event.target);
    readout.textContent = point?.text ?? "";
    element.classList.toggle("opens", !readout.hidden && Boolean(point.url));
  }
});
addEventListener("click", (event) => {
  const url = pointOf(event)?.url;
  if (url) location.assign(url);
});
addEventListener("resize", drawCharts);
