// Drawing on an input's plot, with a pointer or the keyboard.

import { balanced, levels, painted } from "./brush.js";
import { button, element } from "./dom.js";
import { extent, labelled } from "./fields.js";
import { slider } from "./sliders.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const KEY_STEP = 0.04;
const clamp = (share) => Math.max(0, Math.min(1, share));

export class Sketch {
  on = false;
  #radius = 0.08;
  #level = 1;
  #views = [];

  constructor(bench) {
    this.bench = bench;
  }

  /** Switch sketching on or off, and give the brush's controls. */
  toggle(on) {
    this.on = on;
    this.#views.forEach((view) => this.#mark(view));
    const percentage = (label, low, high, share, set) =>
      slider({ label, low, high, value: Math.round(100 * share), whole: true }, (x) =>
        set(x / 100),
      );
    const planar = this.#views.some(({ panel }) => panel.kind === "map");
    const how = `Drag on the input, or focus it and use the arrow keys and Space.${
      planar ? " Hold Shift for the opposite value." : ""
    }`;
    return [
      element("p", { className: "note" }, how),
      percentage("Brush size, %", 2, 25, this.#radius, (share) => (this.#radius = share)),
      planar && percentage("Value, % of range", 0, 100, this.#level, (x) => (this.#level = x)),
      element(
        "div",
        { className: "buttons" },
        button("Clear", () => this.#clear()),
      ),
    ].filter(Boolean);
  }

  attach(view) {
    const cursor = element("div", { className: "cursor" });
    view.figure.append(cursor);
    this.#views.push(view);
    this.#mark(view);
    let last = null;
    let aim = [0.5, 0.5];
    const stroke = (place, event, draft) => {
      this.#paint(view, last ?? place, place, event.shiftKey, draft);
      last = draft ? place : null;
    };
    const listen = (type, handle) =>
      view.figure.addEventListener(type, (event) => this.on && handle(event), { capture: true });
    listen("pointerdown", (event) => {
      view.figure.setPointerCapture(event.pointerId);
      event.preventDefault();
      stroke(placeOf(view, event), event, true);
    });
    listen("pointermove", (event) => last && stroke(placeOf(view, event), event, true));
    listen("lostpointercapture", (event) => last && stroke(last, event, false));
    listen("keydown", (event) => {
      if (event.key === " " || event.key === "Enter") stroke(aim, event, false);
      else if (event.key in ARROWS)
        aim = aim.map((x, i) => clamp(x + KEY_STEP * ARROWS[event.key][i]));
      else return;
      event.preventDefault();
      pointAt(view, cursor, aim);
    });
    listen("focus", () => pointAt(view, cursor, aim));
  }

  #mark({ figure }) {
    figure.classList.toggle("sketching", this.on);
    figure.role = this.on ? "application" : null;
    figure.ariaLabel = this.on ? "Sketch pad: arrow keys move the brush, Space paints" : null;
    if (this.on) figure.tabIndex = 0;
    else figure.removeAttribute("tabindex");
  }

  #paint({ panel, index, plot }, from, to, opposite, draft) {
    const { signature, inputs } = this.bench;
    const [original] = panel.scale;
    const { variable } = original;
    const array = inputs.get(variable.name);
    const field = labelled(signature, variable, array, inputs);
    const own = ({ axes }) =>
      panel.drawn.map(({ name }) => axes.find((axis) => axis.name === name));
    const planar = panel.kind === "map";
    const [low, high] = planar ? extent(original, own(original), index) : plot.layout.yaxis.range;
    const few = planar ? levels(original.data) : null;
    const valueAt = (share) => admissible(variable, low + share * (high - low || 1), few);
    const level = opposite ? 1 - this.#level : this.#level;
    const count = 1 + Math.floor((3 * Math.hypot(to[0] - from[0], to[1] - from[1])) / this.#radius);
    const dabs = Array.from({ length: count }, (_, k) => {
      const [x, y] = to.map((end, i) => from[i] + ((k + 1) / count) * (end - from[i]));
      return planar ? { place: [x, y], value: valueAt(level) } : { place: [x], value: valueAt(y) };
    });
    const brush = { drawn: own(field), radius: this.#radius, hard: few !== null };
    const data = painted(field, index, dabs, brush);
    const kept = few ? data : balanced(data, original.data);
    this.bench.edit(variable.name, { ...array, data: kept }, draft);
  }

  /** Flatten each field to zero, or to its lowest value where it never reaches zero. */
  #clear() {
    for (const { panel } of this.#views) {
      const [{ variable, data }] = panel.scale;
      const blank = Math.max(
        0,
        data.reduce((a, b) => Math.min(a, b)),
      );
      const { shape } = this.bench.inputs.get(variable.name);
      this.bench.edit(variable.name, { shape, data: data.map(() => blank) }, false);
    }
  }
}

function admissible({ positive, minimum, maximum }, value, few) {
  if (few) return few.reduce((a, b) => (Math.abs(b - value) < Math.abs(a - value) ? b : a));
  const floor = minimum ?? (positive ? Math.abs(value) / 1000 : -Infinity);
  return Math.min(Math.max(value, floor), maximum ?? Infinity);
}

/** The rectangle inside the axes. */
const area = ({ plot }) => plot.querySelector(".nsewdrag").getBoundingClientRect();

function placeOf(view, { clientX, clientY }) {
  const { left, bottom, width, height } = area(view);
  return [(clientX - left) / width, (bottom - clientY) / height].map(clamp);
}

function pointAt(view, cursor, [x, y]) {
  const [inner, outer] = [area(view), view.figure.getBoundingClientRect()];
  cursor.style.left = `${inner.left - outer.left + x * inner.width}px`;
  cursor.style.top = `${inner.bottom - outer.top - y * inner.height}px`;
}
