// A spectrum, or a pasting sketch with its band.

import { axis, colour, number, padding, rem, valueAxis } from "./drawing.js";

export function curve(spec) {
  const isSketch = spec.kind === "pasting";
  const paths = isSketch ? uPlot.paths.spline() : undefined;
  const plain = { points: { show: false }, paths };
  const dash = isSketch ? [0.5 * rem(), 0.3 * rem()] : undefined;
  const dots = { show: true, size: 0.55 * rem(), width: 0, fill: colour("accent"), stroke: colour("accent") };
  const nothing = spec.x.map(() => null);
  const unit = isSketch ? "min" : "nm";
  return {
    data: [spec.x, spec.high ?? nothing, spec.low ?? nothing, spec.value, spec.marks ?? nothing],
    options: {
      padding: padding(),
      scales: { x: { time: false } },
      axes: [axis({ space: 4.5 * rem(), values: (_, ticks) => ticks.map((tick) => `${tick} ${unit}`) }), valueAxis()],
      series: [
        {},
        { ...plain, stroke: "transparent" },
        { ...plain, stroke: "transparent" },
        { ...plain, stroke: colour("accent"), width: 0.11 * rem(), dash },
        { paths: () => null, points: dots },
      ],
      bands: [{ series: [1, 2], fill: colour("band") }],
    },
    pointAt(chart, left) {
      const index = chart.posToIdx(left);
      const value = spec.value[index];
      return isSketch || value === null ? null : { text: `${number(spec.x[index])} nm: ${number(value)}` };
    },
  };
}
