// Draws panels, and redraws only those whose content changed.

import { element } from "./dom.js";
import { extent } from "./fields.js";
import { colouring, heatMap, lines, scattered } from "./figures.js";
import { number } from "./format.js";
import { selectedAxes } from "./panels.js";

const CONFIG = { displayModeBar: false, doubleClick: false, showTips: false };
/** In pixels. Plotly fails on a plot with no room for its margins. */
const SMALLEST = 120;

export class Stage {
  #views = new Map();
  #sizes = new ResizeObserver(() => this.#views.forEach(draw));

  /** `onEditable(view)` is called for each new plot of an input. */
  constructor(container, onEditable) {
    this.container = container;
    this.onEditable = onEditable;
  }

  /** `index(axis)` gives the chosen place on each axis that is not drawn. */
  show(panels, index) {
    const key = (panel) => `${panel.kind} ${panel.role} ${panel.subtitle}`;
    const wanted = new Set(panels.map(key));
    for (const name of this.#views.keys()) if (!wanted.has(name)) this.#remove(name);
    const views = panels.map((panel, place) => {
      if (!this.#views.has(key(panel))) this.#views.set(key(panel), this.#create(panel));
      const view = Object.assign(this.#views.get(key(panel)), { panel, index });
      const occupant = this.container.children[place] ?? null;
      if (occupant !== view.figure) this.container.insertBefore(view.figure, occupant);
      return view;
    });
    const maps = panels.filter(({ kind }) => kind === "map" || kind === "points").length;
    this.container.classList.toggle("roomy", maps === 1 || maps === 2);
    views.forEach(draw);
  }

  clear() {
    this.show([]);
  }

  #create(panel) {
    const plot = element("div", { className: "plot" });
    const caption = element("figcaption");
    const figure = element("figure", { className: `${panel.kind} ${panel.role}` }, caption, plot);
    const view = { figure, caption, plot, panel, stamp: [] };
    if (panel.kind !== "number") this.#sizes.observe(plot);
    if (panel.role === "input") this.onEditable(view);
    return view;
  }

  #remove(name) {
    const { figure, plot } = this.#views.get(name);
    this.#sizes.unobserve(plot);
    Plotly.purge(plot);
    figure.remove();
    this.#views.delete(name);
  }
}

function draw(view) {
  const { panel, index, plot } = view;
  const places = selectedAxes(panel).map((axis) => [axis, index(axis)]);
  const cutAt = panel.cut ? panel.drawn[1].nodes[index(panel.drawn[1])] : undefined;
  const size = { width: plot.clientWidth, height: plot.clientHeight };
  const stamp = [
    size.width,
    size.height,
    ...panel.series.flatMap(({ label, field }) => [label, field.data]),
    ...panel.scale.map((field) => field.data),
    ...places.flatMap(([axis, place]) => [axis.name, place]),
    panel.title,
    cutAt,
  ];
  if (stamp.length === view.stamp.length && stamp.every((x, i) => x === view.stamp[i])) return;
  view.stamp = stamp;

  const where = places.map(([axis, place]) => positionOn(axis, place));
  const subtitle = [panel.subtitle, ...where].join(", ");
  view.caption.replaceChildren(element("strong", {}, panel.title), " · ", subtitle);
  view.caption.title = panel.series[0].field.variable.description;
  if (panel.kind === "number") {
    const several = panel.series.length > 1;
    const readout = ({ label, field }) =>
      element("p", {}, element("output", {}, number(field.data[0], 5)), " ", several && label);
    plot.replaceChildren(...panel.series.map(readout));
    return;
  }
  if (Math.min(size.width, size.height) < SMALLEST) return;
  const { data, layout } = figureOf(panel, index, cutAt);
  Plotly.react(plot, data, { ...layout, ...size }, CONFIG);
}

function figureOf({ kind, series, drawn, scale, isError }, index, cutAt) {
  const own = (field) => field.axes.filter((axis) => drawn.some(({ name }) => name === axis.name));
  const extents = scale.map((field) => extent(field, own(field), index));
  const range = [Math.min(...extents.map(([low]) => low)), Math.max(...extents.map((e) => e[1]))];
  if (kind === "lines") return lines(series, drawn[0], index, range);
  const colours = colouring(range, isError);
  if (kind === "points") return scattered(series[0].field, drawn[0], index, colours);
  return heatMap(series[0].field, drawn, index, colours, cutAt);
}

export function positionOn({ name, kind, nodes }, place) {
  return `${kind === "steps" ? "time" : name} = ${number(nodes[place], kind === "space" ? 3 : 6)}`;
}
