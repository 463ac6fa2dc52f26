// Draws the plots of explore.html. Users' text reaches the page only as text nodes.

const byId = (id) => document.getElementById(id);
const values = JSON.parse(byId("values").textContent);
const columns = new Map(values.columns);
const samples = columns.get("sample");
const scans = [...samples.keys()];
const { model } = values;
// Tables are sorted by kind, and the last kind would cover the others. The golden ratio mixes them evenly.
const mixed = scans.toSorted((a, b) => ((a * 0.6180339887) % 1) - ((b * 0.6180339887) % 1));

const [BLUE, ORANGE, GREY, INK, QUIET] = ["#1f6fb2", "#d9730d", "#b4bbc3", "#1d2733", "#56616d"];
const PALETTE = [BLUE, ORANGE, "#2a9d6f", "#c2418f", "#7a5cc7", "#8c6239", "#35b5d6", "#b5a800"];
const RAMP = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [226, 200, 20]];
const STATUSES = new Map([["ok", BLUE], ["outlier", ORANGE], ["invalid", INK]]);
const MOST_CLASSES = 40;
const MOST_LINES = 300;
const REACH_PX = 24;

const shown = (cell) => (typeof cell === "number" ? String(+cell.toPrecision(4)) : cell);
const isBlank = (cell) => cell === null || cell === "";
const extent = (all) => all.reduce(([low, high], it) => (it === null ? [low, high] : [Math.min(low, it), Math.max(high, it)]), [Infinity, -Infinity]);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

// Colours

let colours, ranks, pointed = null;

function ramp(share) {
  const at = Math.min(Math.floor(share * 4), 3);
  return `rgb(${RAMP[at].map((low, i) => Math.round(low + (share * 4 - at) * (RAMP[at + 1][i] - low)))})`;
}

function swatch(background, className = "") {
  const made = Object.assign(element("i"), { className });
  made.style.background = background;
  return made;
}

function recolour() {
  const cells = values.columns[byId("colour").value]?.[1];
  const levels = [...new Set(cells)].filter((it) => !isBlank(it));
  const isNumeric = typeof levels[0] === "number";
  levels.sort(isNumeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare);
  const isRamp = isNumeric ? levels.length > 1 : levels.length > MOST_CLASSES;
  const share = (it, at) => (isNumeric ? (it - levels[0]) / (levels.at(-1) - levels[0]) : at / (levels.length - 1));
  const ofClass = (at) => (levels.length > PALETTE.length ? `hsl(${at * 137.5} 65% ${[42, 60, 30][at % 3]}%)` : PALETTE[at]);
  const paints = levels.map((it, at) => (isRamp ? ramp(share(it, at)) : (cells === columns.get("status") && STATUSES.get(it)) || ofClass(at)));
  const rankOf = new Map(levels.map((it, at) => [it, at]));
  ranks = scans.map((scan) => rankOf.get(cells?.[scan]) ?? -1);
  colours = ranks.map((rank) => paints[rank] ?? (cells ? GREY : BLUE));
  const keys = isRamp
    ? [[shown(levels[0]), swatch(`linear-gradient(to right, ${[0, 0.25, 0.5, 0.75, 1].map(ramp)})`, "ramp"), shown(levels.at(-1))]]
    : levels.map((it, at) => [swatch(paints[at]), shown(it)]);
  if (cells?.some(isBlank)) keys.push([swatch(GREY), "blank"]);
  byId("legend").replaceChildren(...keys.map((parts) => element("span", ...parts)));
}

// Each kind of plot gives its axes `x` and `y`, and either a point (`xs`, `ys`) or a line (`along`,
// `at`) for each scan. `guides` are other lines, and `under` other points.

function points(xLabel, xs, yLabel, ys, more = {}) {
  const [x, y] = [xs, ys].map((own, side) => extent([own, more.under?.[side] ?? [], more.limits?.[side] ?? []].flat()));
  return { xs, ys, ...more, x: { label: xLabel, range: x, ...more.x }, y: { label: yLabel, range: y, ...more.y } };
}

const chosen = (id) => ["across", "up"].map((side) => byId(`${id}-${side}`).selectedIndex);
const wavelengths = (nm) => ({ label: "Wavelength (nm)", range: extent(nm), margin: 0 });

const KINDS = {
  spectra({ of, label }) {
    const { nm, low, high, levels } = values.spectra[of];
    const bytes = (values.spectra[of].bytes ??= atob(levels));
    const at = (scan, i) => low[i] + ((high[i] - low[i]) * bytes.charCodeAt(scan * nm.length + i)) / 255;
    const band = model?.spread ? [-3, 3].map((times) => model.spread.map((it) => times * it)) : [];
    const guides = (model && { raw: [model.mean], deviations: band }[of]) ?? [];
    const y = { label, range: extent([low, high, ...guides].flat()) };
    return { along: nm, at, x: wavelengths(nm), y, guides: guides.map((ys) => ({ xs: model.nm, ys })) };
  },
  guards({ names }) {
    const excess = names.map((name) => columns.get(`${name}_over_limit`).map((it) => it && Math.max(it, 0.001)));
    const x = { label: "", range: [0, names.length - 1], margin: 0.1, names: names.map((it) => (it.length > 2 ? it : it.toUpperCase())) };
    const y = { label: "Distance over its limit", range: extent([...excess.flat(), 0.1, 2]), isLog: true };
    return { along: [...names.keys()], at: (scan, i) => excess[i][scan] ?? NaN, x, y, limits: [null, 1] };
  },
  placed() {
    const axes = chosen("model").flatMap((at) => [`The model's PC${at + 1} (SD)`, columns.get(`model_PC${at + 1}`)]);
    return points(...axes, { under: model.neighbours && chosen("model").map((at) => model.neighbours[at]) });
  },
  scores: ({ explained }) => points(...chosen("own").flatMap((at) => [`PC${at + 1} (${+(100 * explained[at]).toPrecision(3)}%)`, columns.get(`PC${at + 1}`)])),
  loadings() {
    const guides = [...new Set(chosen("own"))].map((at, i) => ({ xs: values.nm, ys: values.loadings[at], name: `PC${at + 1}`, colour: [INK, "#8d97a3"][i] }));
    return { x: wavelengths(values.nm), y: { label: "Loading", range: extent(guides.flatMap((it) => it.ys)) }, guides };
  },
  influence: ({ limits }) => points("Hotelling's T²", columns.get("t2"), "Residual (Q)", columns.get("q"), { limits }),
  repeats({ within }) {
    const numbers = new Map([...new Set(values.repeats)].map((key, at) => [key, at + 1]));
    const xs = values.repeats.map((key) => numbers.get(key));
    return points("Sample, in the table's order", xs, "RMS difference", columns.get("repeat_rms"), { limits: [null, within], x: { least: 1 } });
  },
  // Each scan is a brick in its bar, so it can be coloured and pointed at as in the other plots.
  histogram({ of }) {
    const cells = columns.get(of), [low, high] = extent(cells), counts = new Map(), xs = [], ys = [];
    const width = roundStep((high - low || 1) / Math.min(30, 2 * Math.sqrt(scans.length)));
    for (const scan of scans.toSorted((a, b) => ranks[a] - ranks[b])) {
      const bin = Math.floor(cells[scan] / width + 1e-9), below = counts.get(bin) ?? 0;
      [xs[scan], ys[scan]] = cells[scan] === null ? [null, null] : [(bin + 0.5) * width, below + 0.5];
      if (cells[scan] !== null) counts.set(bin, below + 1);
    }
    const range = extent(xs).map((end, side) => end + (side - 0.5) * width);
    return { xs, ys, width, x: { label: "", range }, y: { label: "Scans", range: [0, 1.05 * Math.max(...counts.values())], margin: 0, least: 1 } };
  },
};

// Drawing

function roundStep(least) {
  const unit = 10 ** Math.floor(Math.log10(least));
  return unit * [1, 2, 5, 10].find((it) => it * unit >= least);
}

function scale({ range, isLog, names, margin = 0.05, least = 0 }, from, to, tickPx) {
  const warp = isLog ? Math.log10 : (it) => it;
  let [low, high] = range[0] <= range[1] ? range.map(warp) : [0, 1];
  const room = (high - low) * margin + (high === low ? Math.abs(low) / 10 || 1 : 0);
  [low, high] = [low - room, high + room];
  const step = names ? 1 : Math.max(roundStep(((high - low) * tickPx) / Math.abs(to - from)), isLog ? 1 : least);
  const first = Math.ceil(low / step);
  const ticks = Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step).map((it) => (isLog ? 10 ** it : it));
  const text = (it) => names?.[it] ?? (it && step < 1e-4 && Math.abs(it) < 1e-3 ? (+it.toPrecision(3)).toExponential() : String(+it.toPrecision(6))).replace(/^-/, "−");
  return Object.assign((it) => from + ((warp(it) - low) / (high - low)) * (to - from), { ticks, text });
}

function cleared(canvas) {
  [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight].map((it) => it * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle", lineJoin: "bevel" });
}

function stroke(pen, xs, ys, strokeStyle, lineWidth, dash = []) {
  Object.assign(pen, { strokeStyle, lineWidth }).setLineDash(dash);
  pen.beginPath();
  xs.forEach((x, i) => pen.lineTo(x, ys[i]));
  pen.stroke();
}

function dot(pen, x, y, radius, fillStyle) {
  Object.assign(pen, { fillStyle }).beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  pen.fill();
}

const write = (pen, text, x, y, textAlign, fillStyle = QUIET) => Object.assign(pen, { textAlign, fillStyle }).fillText(text, x, y);
const trace = (pen, { along, at, X, Y }, scan, ...style) => stroke(pen, along.map(X), along.map((_, i) => Y(at(scan, i))), ...style);

// Thousands of lines are slow and show no more, so draw an even share and those that reach farthest.
function someLines({ along, at }) {
  const some = new Set(mixed.slice(0, MOST_LINES));
  for (const i of scans.length > MOST_LINES ? along.keys() : []) {
    for (const sign of [1, -1]) some.add(scans.reduce((best, scan) => (sign * at(scan, i) > sign * at(best, i) ? scan : best)));
  }
  return [...some];
}

function draw(figure) {
  const settings = JSON.parse(figure.dataset.plot), plot = KINDS[settings.kind](settings);
  const canvas = figure.querySelector("canvas"), pen = cleared(canvas);
  const [right, top, bottom] = [canvas.clientWidth - 14, 8, canvas.clientHeight - 40];
  const Y = scale(plot.y, bottom, top, 32);
  const left = 26 + Math.max(20, ...Y.ticks.map((it) => pen.measureText(Y.text(it)).width));
  const X = scale(plot.x, left, right, 48);
  figure.plot = Object.assign(plot, { X, Y });
  for (const tick of X.ticks) {
    stroke(pen, [X(tick), X(tick)], [top, bottom], "#e9edf0", 1);
    write(pen, X.text(tick), X(tick), bottom + 12, "center");
  }
  for (const tick of Y.ticks) {
    stroke(pen, [left, right], [Y(tick), Y(tick)], "#e9edf0", 1);
    write(pen, Y.text(tick), left - 5, Y(tick), "right");
  }
  write(pen, plot.x.label, (left + right) / 2, bottom + 30, "center", INK);
  pen.rotate(-Math.PI / 2);
  write(pen, plot.y.label, -(top + bottom) / 2, 8, "center", INK);
  pen.rotate(Math.PI / 2);
  drawScans(pen, figure);
  const [xLimit, yLimit] = plot.limits ?? [];
  if (xLimit) stroke(pen, [X(xLimit), X(xLimit)], [top, bottom], INK, 1.2, [5, 4]);
  if (yLimit) stroke(pen, [left, right], [Y(yLimit), Y(yLimit)], INK, 1.2, [5, 4]);
  plot.guides?.forEach(({ xs, ys, name, colour = INK }, i) => {
    stroke(pen, xs.map(X), ys.map(Y), colour, 1.5, name ? [] : [5, 4]);
    if (name) write(pen, `━ ${name}`, i ? right : left, bottom + 30, i ? "right" : "left", colour);
  });
}

function drawScans(pen, figure) {
  const { plot } = figure, { xs, ys, X, Y, width, under } = plot;
  const radius = scans.length > 2000 ? 1.6 : scans.length > 200 ? 2.5 : 3.5;
  const calibration = (size, fill) => under?.[0].forEach((x, i) => dot(pen, X(x), Y(under[1][i]), size, fill));
  calibration(3, GREY);
  const drawn = plot.at ? (figure.lines ??= someLines(plot)) : mixed.filter((scan) => xs && xs[scan] !== null && ys[scan] !== null);
  pen.globalAlpha = width ? 1 : plot.at && drawn.length > 30 ? 0.5 : 0.8;
  // Blanks go first, so that they hide nothing.
  for (const scan of drawn.toSorted((a, b) => (ranks[a] >= 0) - (ranks[b] >= 0))) {
    if (plot.at) trace(pen, plot, scan, colours[scan], 1);
    else if (!width) dot(pen, X(xs[scan]), Y(ys[scan]), radius, colours[scan]);
    else {
      const brickTop = Math.round(Y(ys[scan] + 0.5));
      pen.fillStyle = colours[scan];
      pen.fillRect(X(xs[scan] - width / 2), brickTop, X(width) - X(0) - 1, Math.max(1, Math.round(Y(ys[scan] - 0.5)) - brickTop));
    }
  }
  pen.globalAlpha = 1;
  // So many scans would bury the calibration's.
  if (scans.length > 500) [[3, "white"], [2.2, QUIET]].forEach((ring) => calibration(...ring));
}

// Pointing

function nearest({ xs, ys, along, at, X, Y }, x, y) {
  const i = along?.reduce((best, it, at) => (Math.abs(X(it) - x) < Math.abs(X(along[best]) - x) ? at : best), 0);
  let [found, least] = [null, REACH_PX];
  for (const scan of at || xs ? scans : []) {
    const gap = at ? Math.abs(Y(at(scan, i)) - y) : Math.hypot(X(xs[scan] ?? NaN) - x, Y(ys[scan] ?? NaN) - y);
    if (gap < least) [found, least] = [scan, gap];
  }
  return found;
}

function point(scan) {
  pointed = scan;
  const repeats = scans.filter((it) => it !== scan && values.repeats[it] === values.repeats[scan]).slice(0, 30);
  for (const figure of figures) {
    const pen = cleared(figure.querySelector("canvas + canvas")), { plot } = figure;
    for (const it of scan === null ? [] : [...repeats, scan]) {
      const isOwn = it === scan;
      if (plot.at) {
        if (isOwn) trace(pen, plot, it, "white", 5);
        trace(pen, plot, it, INK, isOwn ? 2.2 : 0.6);
      } else if (plot.xs && plot.xs[it] !== null && plot.ys[it] !== null) {
        const rings = isOwn ? [[9, "white"], [7.5, INK], [5, "white"], [3.5, colours[it]]] : [[4, INK], [2.8, colours[it]]];
        for (const ring of rings) dot(pen, plot.X(plot.xs[it]), plot.Y(plot.ys[it]), ...ring);
      }
    }
  }
  if (scan === null) return byId("pointed").replaceChildren();
  const isTold = ([name, cells]) => !isBlank(cells[scan]) && !/^(sample|reasons|(model_)?PC\d+|\w+_over_limit)$/.test(name);
  const facts = values.columns.filter(isTold).map(([name, cells]) => `${name}: ${shown(cells[scan])}`);
  const reasons = element("em", columns.get("reasons")?.[scan] ?? "");
  byId("pointed").replaceChildren(element("b", samples[scan]), `scan ${scan + 1} of ${scans.length}`, reasons, element("div", facts.join(" · ")));
}

const figures = [...document.querySelectorAll("figure")];

function redraw(some = figures) {
  // A notebook's hidden cell has no width yet.
  if (!figures[0].clientWidth) return;
  some.forEach(draw);
  point(pointed);
}

for (const figure of figures) {
  figure.lastElementChild.onpointermove = figure.lastElementChild.onpointerdown = (event) => {
    // The mark stays when the pointer leaves, so that one can scroll to other plots. A click clears it.
    const scan = nearest(figure.plot, event.offsetX, event.offsetY);
    if (scan !== pointed && (scan !== null || event.type === "pointerdown")) point(scan);
  };
}
byId("colour").append(new Option("nothing", -1), ...values.columns.map(([name], at) => new Option(name, at, false, name === values.colour)));
for (const select of document.querySelectorAll("select")) {
  select.onchange = () => {
    recolour();
    redraw(select.id === "colour" ? figures : select.closest("p").nextElementSibling.querySelectorAll("figure"));
  };
}
byId("find").oninput = ({ target }) => {
  const wanted = target.value.trim().toLowerCase(), ids = samples.map((it) => it.toLowerCase());
  const scan = ids.includes(wanted) ? ids.indexOf(wanted) : ids.findIndex((it) => it.includes(wanted));
  point(wanted && scan >= 0 ? scan : null);
};
recolour();
let drawnWidth;
new ResizeObserver(() => drawnWidth !== (drawnWidth = byId("bar").clientWidth) && redraw()).observe(byId("bar"));
