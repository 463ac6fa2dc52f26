// What all charts share: sizes, colours and axes.

import { language } from "./words.js";

export const rem = () => parseFloat(getComputedStyle(document.documentElement).fontSize);
export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
export const number = (value) => value.toLocaleString(language, { maximumSignificantDigits: 5, useGrouping: false });
export const padding = () => [0.5 * rem(), 1.5 * rem(), 0, 0];

export function axis(extra) {
  // uPlot scales a font to the screen's pixel ratio only if its size is a whole number.
  const font = `${Math.max(12, Math.round(0.75 * rem()))}px ${getComputedStyle(document.body).fontFamily}`;
  const grid = { stroke: colour("line"), width: 1 };
  return { stroke: colour("quiet"), font, grid, ticks: { show: false }, gap: 0.3 * rem(), size: 1.6 * rem(), ...extra };
}

export const valueAxis = () => axis({ size: 3.2 * rem(), space: 1.7 * rem(), values: (_, ticks) => ticks.map(number) });
