// Hands each element's data-chart to uPlot.

const drawn = new Map();

const rem = () => parseFloat(getComputedStyle(document.documentElement).fontSize);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: 5, useGrouping: false });
const unmarked = { show: false };

function dots(name, size) {
  return { show: true, size: size * rem(), width: 0, fill: colour(name), stroke: colour(name) };
}

function withinScale({ data, scales: { y } }, series) {
  return [...data[series].keys()].filter((index) => data[series][index] >= y.min && data[series][index] <= y.max);
}

function axis(extra) {
  const rule = { stroke: colour("line"), width: 1 };
  const font = `${0.75 * rem()}px ${getComputedStyle(document.body).fontFamily}`;
  return { stroke: colour("quiet"), font, grid: rule, ticks: { show: false }, gap: 0.3 * rem(), ...extra };
}

// Pairs of a series' look and its values. The first two bound the interval's band.
function linesOf(spec, x) {
  const paths = spec.kind === "pasting" ? uPlot.paths.spline() : undefined;
  const spanGaps = spec.kind === "trend";
  const edge = { stroke: "transparent", points: unmarked, paths, spanGaps };
  const line = { stroke: colour("accent"), width: 0.11 * rem(), points: unmarked, paths, spanGaps };
  if (spec.kind === "pasting") line.dash = [0.5 * rem(), 0.3 * rem()];
  if (spec.kind === "trend") line.points = dots("accent", 0.3);
  const lone = (points) => ({ paths: () => null, points });
  const ring = { ...dots("odd", 0.55), width: 0.12 * rem(), fill: colour("panel"), filter: withinScale };
  const limit = { stroke: colour("danger"), width: 0.09 * rem(), dash: [0.4 * rem(), 0.25 * rem()], points: unmarked };
  const nothing = x.map(() => null);
  return [
    [edge, spec.high ?? nothing],
    [edge, spec.low ?? nothing],
    [line, spec.value],
    [lone(dots("accent", 0.55)), spec.marks ?? nothing],
    // A wild outlier must not flatten the trend.
    [{ ...lone(ring), auto: spec.value.every((value) => value === null) }, spec.doubtful ?? nothing],
    ...Object.values(spec.limits ?? {}).map((bound) => [limit, x.map(() => bound)]),
  ];
}

function readout(spec, index) {
  const value = spec.value[index] ?? spec.doubtful?.[index];
  if (index === null || value == null || spec.kind === "pasting") return "";
  if (spec.kind === "spectrum") return `${spec.x[index]} nm: ${number(value)}`;
  const [time, sample] = spec.labels[index];
  return `${sample} at ${time.slice(11)}: ${number(value)}${spec.value[index] === null ? " (outlier)" : ""}`;
}

function xAxis(spec) {
  const look = { size: 1.6 * rem(), space: 4.5 * rem(), grid: { show: spec.kind !== "trend", stroke: colour("line"), width: 1 } };
  if (spec.kind !== "trend") {
    const unit = spec.kind === "pasting" ? "min" : "nm";
    return axis({ ...look, values: (_, ticks) => ticks.map((tick) => `${tick} ${unit}`) });
  }
  const isOneDay = spec.labels[0][0].slice(0, 10) === spec.labels.at(-1)[0].slice(0, 10);
  const label = (tick) => spec.labels[tick]?.[0].slice(...(isOneDay ? [11, 19] : [5, 16])) ?? "";
  return axis({ ...look, space: 5.5 * rem(), incrs: [1, 2, 5, 10, 15, 20, 30], values: (_, ticks) => ticks.map(label) });
}

function plot(element, spec) {
  const x = spec.x ?? spec.value.map((_, index) => index);
  const lines = linesOf(spec, x);
  const tip = Object.assign(document.createElement("div"), { className: "readout", hidden: true });
  const options = {
    width: element.clientWidth,
    height: element.clientHeight,
    padding: [0.5 * rem(), 1.7 * rem(), 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false }, points: { show: false } },
    scales: { x: { time: false } },
    axes: [xAxis(spec), axis({ size: 3.2 * rem(), space: 1.7 * rem(), values: (_, ticks) => ticks.map(number) })],
    series: [{}, ...lines.map(([look]) => ({ ...look }))],
    bands: [{ series: [1, 2], fill: colour("band") }],
    hooks: {
      setCursor: [({ cursor }) => (tip.hidden = !(tip.textContent = readout(spec, cursor.idx)))],
    },
  };
  const chart = new uPlot(options, [x, ...lines.map(([, values]) => values)], element);
  chart.root.append(tip);
  return chart;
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
    if (!drawn.has(element)) {
      drawn.set(element, { chart: plot(element, JSON.parse(element.dataset.chart)), state: stateOf(element) });
    }
  }
}

addEventListener("resize", drawCharts);
