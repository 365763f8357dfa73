// Figures over time: bars for one series, and lines for several.

import { h, svg } from "../dom.js";
import { named } from "./pieces.js";

/** Each series is `{ name, colour, values }`, or just `{ values }`, with a value for each of `labels`. `write` puts a value into words. */
export function chart({ title, tone, labels, series, write, isCount }) {
  const top = roundUp(Math.max(0, ...series.flatMap(({ values }) => values)), isCount);
  const isSplit = Boolean(series[0].name);
  const column = (label, index) => {
    const values = series.map(({ name, values }) => `${name ? `${name}: ` : ""}${write(values[index])}`);
    const bar = !isSplit && series[0]?.values[index] > 0 && h("i", { style: { "--share": series[0].values[index] / top } });
    return h("span", { title: [label, ...values].join("\n") }, bar);
  };
  const ticks = [labels[0], labels[Math.floor(labels.length / 2)], labels.at(-1)];
  return [
    h(
      "div.chart",
      { class: tone, role: "img", "aria-label": `${title}, from ${labels[0]} to ${labels.at(-1)}. The figures follow as a table.` },
      h("div.scale", null, [top, top / 2, 0].map((value) => h("span", null, write(value)))),
      h("div.plot", null, isSplit && lines(series, top), labels.map(column)),
      h("div.ticks", null, ticks.map((label) => h("span", null, label))),
    ),
    isSplit && h("p.legend", null, series.map(({ name, colour }) => h("span", { class: `series-${colour}` }, h("i"), named(name)))),
    asTable(title, labels, series, write),
  ];
}

/** Bars without axes, for a cell of a table. */
export function sparkline(values) {
  const top = Math.max(...values);
  const bar = (value) => h("span", null, value > 0 && h("i", { style: { "--share": value / top } }));
  return h("span.plot.spark.busy", { "aria-hidden": "true" }, values.map(bar));
}

function lines(series, top) {
  const line = ({ values, colour }) => {
    const points = values.map((value, at) => `${at + 0.5},${100 - (100 * value) / top}`);
    return svg("polyline", { class: `series-${colour}`, points: points.join(" ") });
  };
  return svg("svg", { viewBox: `0 0 ${series[0].values.length} 100`, preserveAspectRatio: "none" }, series.map(line).reverse());
}

function asTable(title, labels, series, write) {
  const head = h("tr", null, h("th", { scope: "col" }, "When"), series.map(({ name }) => h("th", { scope: "col" }, named(name ?? title))));
  const row = (label, index) => h("tr", null, h("th", { scope: "row" }, label), series.map(({ values }) => h("td", null, write(values[index]))));
  const table = h("table", null, h("thead", null, head), h("tbody", null, labels.map(row)));
  return h("details.numbers", null, h("summary", null, "Show the figures"), h("div.scrolls", { tabindex: 0 }, table));
}

/** The next round number, of which the half is round too. */
function roundUp(value, isCount) {
  if (isCount && value <= 2) return 2;
  if (value === 0) return 1;
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].map((times) => times * power).find((round) => round >= value);
}
