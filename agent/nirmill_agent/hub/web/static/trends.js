// A value over time. uPlot gives the axes; the points are drawn here, each with its own mark and limits.

import { axis, colour, number, padding, rem, valueAxis } from "./drawing.js";
import { language, words } from "./words.js";

const [MINUTE, HOUR, DAY] = [60, 3600, 86400];
const TICKS_S = [10, 30, MINUTE, 2 * MINUTE, 5 * MINUTE, 10 * MINUTE, 15 * MINUTE, 30 * MINUTE, HOUR, 2 * HOUR, 3 * HOUR,
  6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 5 * DAY, 10 * DAY, 30 * DAY, 180 * DAY, 730 * DAY, 7300 * DAY];
const COLOURS = { pass: "accent", measured: "accent", collected: "accent", fail: "danger", inconclusive: "warning", outlier: "odd", invalid: "quiet" };
const REACH_REM = 1.5;

// Times are shown in the hub's zone, like all others on the page.
const offsetAt = (spec, time) => (spec.offset_s.findLast(([from]) => from <= time) ?? spec.offset_s[0])[1];
const localTime = (spec, time) => new Date((time + offsetAt(spec, time)) * 1000).toISOString().replace("T", " ");
const MONTH_AND_DAY = new Intl.DateTimeFormat(language, { month: "short", day: "numeric", timeZone: "UTC" });
const dayOf = (local) => (language === "en" ? local.slice(5, 10) : MONTH_AND_DAY.format(new Date(local.slice(0, 10))));

function timeAxis(spec) {
  const splits = (_, __, start, end, step) => {
    const offset = offsetAt(spec, end);
    const first = Math.ceil((start + offset) / step) * step - offset;
    return Array.from({ length: Math.floor((end - first) / step) + 1 }, (_, index) => first + index * step);
  };
  const values = (_, ticks, __, ___, step) => {
    // Days are named by their noon, which no change of the clocks moves to another date.
    if (step >= DAY) return ticks.map((tick) => dayOf(localTime(spec, tick + DAY / 2)));
    return ticks.map((tick) => localTime(spec, tick).slice(11, step < MINUTE ? 19 : 16));
  };
  return axis({ space: 4.2 * rem(), incrs: TICKS_S, splits, values });
}

// A wild outlier must not flatten the trend, so only trusted values and limits set the scale.
function valueRange(spec) {
  const trusted = spec.value.filter((_, index) => spec.mark[index] !== "outlier");
  const known = (values) => values.filter((value) => value !== null);
  const shown = known([...trusted, ...spec.low, ...spec.high]);
  const all = [...(shown.length ? shown : known(spec.value)), ...known([...spec.least, ...spec.most, ...spec.grades.map(({ value }) => value)])];
  if (!all.length) return [0, 1];
  const [least, most] = [all.reduce((a, b) => Math.min(a, b)), all.reduce((a, b) => Math.max(a, b))];
  const margin = 0.12 * (most - least) || 0.05 * Math.abs(most) || 1;
  return [least - margin, most + margin];
}

// Where each result stands, in canvas pixels or the page's. One beyond the scale sits on its edge.
function places(spec, chart, onCanvas) {
  const { min, max } = chart.scales.y;
  return spec.x.flatMap((time, index) => {
    const [value, mark] = [spec.value[index], spec.mark[index]];
    if (value === null && mark !== "invalid") return [];
    const beyond = value === null ? 0 : value > max ? 1 : value < min ? -1 : 0;
    const y = chart.valToPos(Math.min(Math.max(value ?? min, min), max), "y", onCanvas);
    return [{ index, mark, beyond, x: chart.valToPos(time, "x", onCanvas), y }];
  });
}

// Line and band break at every outage, and at every result that is in doubt.
function unbrokenRuns(spec, points) {
  const runs = [[]];
  for (const point of points) {
    const last = runs.at(-1).at(-1);
    const isDoubtful = point.mark === "outlier" || point.mark === "invalid";
    if (last && (isDoubtful || spec.x[point.index] - spec.x[last.index] > spec.gap_s)) runs.push([]);
    if (!isDoubtful) runs.at(-1).push(point);
  }
  return runs.filter((run) => run.length);
}

function trace(ctx, corners) {
  ctx.beginPath();
  for (const [x, y] of corners) ctx.lineTo(x, y);
}

function drawRun(spec, chart, run, unit) {
  const { ctx } = chart;
  if (spec.low[run[0].index] !== null) {
    // The band reaches a little past both ends, so that a lone result shows its interval too.
    const wide = [{ ...run[0], x: run[0].x - 0.2 * unit }, ...run, { ...run.at(-1), x: run.at(-1).x + 0.2 * unit }];
    const edge = (values) => wide.map(({ x, index }) => [x, chart.valToPos(values[index], "y", true)]);
    trace(ctx, [...edge(spec.high), ...edge(spec.low).reverse()]);
    ctx.fill();
  }
  trace(ctx, run.map(({ x, y }) => [x, y]));
  ctx.stroke();
}

// A limit is drawn only over the results that were judged by it.
function drawLimit(bounds, chart, points, unit) {
  const { ctx, bbox } = chart;
  points.forEach(({ index, x }, position) => {
    if (bounds[index] === null || (position && bounds[points[position - 1].index] === bounds[index])) return;
    const next = points.find((later) => later.index > index && bounds[later.index] !== bounds[index]);
    const y = chart.valToPos(bounds[index], "y", true);
    trace(ctx, [[Math.max(x - 0.5 * unit, bbox.left), y], [next?.x ?? bbox.left + bbox.width, y]]);
    ctx.stroke();
  });
}

function drawGrades(spec, chart, unit) {
  const { ctx, bbox } = chart;
  Object.assign(ctx, { font: `${0.72 * unit}px sans-serif`, textAlign: "left", textBaseline: "bottom" });
  ctx.fillStyle = ctx.strokeStyle = colour("quiet");
  ctx.setLineDash([0.1 * unit, 0.2 * unit]);
  for (const { name, value, range } of spec.grades) {
    const [from, to] = range.map((time) => Math.max(chart.valToPos(time, "x", true), bbox.left));
    const y = chart.valToPos(value, "y", true);
    trace(ctx, [[from, y], [to, y]]);
    ctx.stroke();
    if (chart.axes[0].show) ctx.fillText(name, Math.max(Math.min(from, to - ctx.measureText(name).width), bbox.left), y - 0.1 * unit);
  }
}

function drawMark(ctx, { x, y, mark, beyond }, unit, dot) {
  const r = 0.27 * unit;
  ctx.beginPath();
  if (beyond) {
    trace(ctx, [[x - r, y + beyond * r], [x + r, y + beyond * r], [x, y - beyond * r]]);
    ctx.fill();
  } else if (mark === "fail") {
    trace(ctx, [[x - r, y - r], [x + r, y + r], [x, y], [x - r, y + r], [x + r, y - r]]);
    ctx.stroke();
  } else if (mark === "inconclusive") {
    trace(ctx, [[x - r, y], [x, y - r], [x + r, y], [x, y + r]]);
    ctx.fill();
  } else if (mark === "outlier" || mark === "invalid") {
    ctx.arc(x, y, r, 0, 2 * Math.PI);
    ctx.stroke();
    if (mark === "invalid") trace(ctx, [[x + 0.7 * r, y - 0.7 * r], [x - 0.7 * r, y + 0.7 * r]]);
    ctx.stroke();
  } else {
    ctx.arc(x, y, dot, 0, 2 * Math.PI);
    ctx.fill();
  }
}

function draw(spec, chart) {
  const { ctx } = chart;
  const unit = rem() * uPlot.pxRatio;
  const points = places(spec, chart, true);
  ctx.save();
  Object.assign(ctx, { lineJoin: "round", lineWidth: 0.09 * unit, fillStyle: colour("band"), strokeStyle: colour("accent") });
  for (const run of unbrokenRuns(spec, points)) drawRun(spec, chart, run, unit);
  ctx.strokeStyle = colour("danger");
  ctx.setLineDash([0.4 * unit, 0.25 * unit]);
  const judged = points.filter(({ mark }) => mark !== "invalid");
  for (const bounds of [spec.least, spec.most]) drawLimit(bounds, chart, judged, unit);
  drawGrades(spec, chart, unit);
  ctx.setLineDash([]);
  ctx.lineWidth = 0.13 * unit;
  const dot = (points.length * 0.3 * unit > chart.bbox.width ? 0.07 : 0.15) * unit;
  // In the order of COLOURS, so that no pass covers a failure.
  for (const [mark, name] of Object.entries(COLOURS)) {
    ctx.fillStyle = ctx.strokeStyle = colour(name);
    for (const point of points) if (point.mark === mark) drawMark(ctx, point, unit, dot);
  }
  ctx.restore();
}

function pointAt(spec, chart, left, top) {
  const distance = ({ x, y }) => Math.hypot(x - left, y - top);
  const near = places(spec, chart, false).filter((point) => distance(point) < REACH_REM * rem());
  if (!near.length) return null;
  const { index, mark } = near.reduce((best, point) => (distance(point) < distance(best) ? point : best));
  const said = [spec.value[index] === null ? "" : number(spec.value[index]), words[mark]].filter(Boolean).join(", ");
  const when = localTime(spec, spec.x[index]);
  return { text: `${spec.samples[index] ?? words.noId}, ${dayOf(when)} ${when.slice(11, 19)}: ${said}`, url: `/results/${spec.ids[index]}` };
}

export function trend(spec, height) {
  const values = valueRange(spec);
  const hasRoomForAxes = height > 5 * rem();
  return {
    data: [spec.range, values],
    options: {
      padding: hasRoomForAxes ? padding() : Array(4).fill(0.35 * rem()),
      scales: { x: { time: false, range: spec.range }, y: { range: values } },
      axes: hasRoomForAxes ? [timeAxis(spec), valueAxis()] : [{ show: false }, { show: false }],
      series: [{}, { paths: () => null, points: { show: false } }],
      hooks: { draw: [(chart) => draw(spec, chart)] },
    },
    pointAt: (chart, left, top) => pointAt(spec, chart, left, top),
  };
}
