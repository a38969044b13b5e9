// Drawing on an input's plot, with a pointer or the keyboard.

import { balanced, levels, pen, roller } from "./brush.js";
import { button, element } from "./dom.js";
import { labelled } from "./fields.js";
import { sketchable } from "./signature.js";
import { slider } from "./sliders.js";
import { area, placeOf } from "./stage.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const KEY_STEP = 0.04;
const clamp = (share) => Math.max(0, Math.min(1, share));

export class Sketch {
  on = false;
  #radius = 0.08;
  #level = 1;
  #views = [];

  /** `hold()` keeps the page still for a stroke, and gives a function that lets it go. */
  constructor(bench, hold) {
    Object.assign(this, { bench, hold });
  }

  /** Switch sketching on or off, and give the brush's controls. */
  toggle(on) {
    this.on = on;
    this.#views = this.#views.filter(({ figure }) => figure.isConnected);
    this.#views.forEach((view) => this.#mark(view));
    const percentage = (label, low, high, share, set) => {
      const range = { low, high, least: low, most: high, whole: true };
      return slider({ label, ...range, value: Math.round(100 * share) }, (x) => set(x / 100)).node;
    };
    const planar = this.#views.some(({ panel }) => panel.kind === "map");
    const how = `Drag on the input, or focus it and use the arrow keys and Space.${
      planar ? " Hold Shift for the opposite value." : ""
    }`;
    return [
      element("p", { className: "note" }, how),
      percentage("Brush size, %", 2, 25, this.#radius, (share) => (this.#radius = share)),
      planar && percentage("Value, % of range", 0, 100, this.#level, (x) => (this.#level = x)),
      button("Clear", () => this.#clear()),
    ].filter(Boolean);
  }

  /** Bring the first pad into sight, and give it the keyboard. */
  focus() {
    this.#views[0]?.figure.scrollIntoView({ block: "nearest" });
    this.#views[0]?.figure.focus();
  }

  attach(view) {
    const cursor = element("div", { className: "cursor" });
    view.figure.append(cursor);
    this.#views.push(view);
    this.#mark(view);
    let stroke = null;
    let aim = [0.5, 0.5];
    const listen = (type, handle) =>
      view.figure.addEventListener(type, (event) => this.on && handle(event), { capture: true });
    listen("pointerdown", (event) => {
      if (event.button !== 0 || stroke) return;
      event.preventDefault();
      view.figure.setPointerCapture(event.pointerId);
      view.figure.focus({ preventScroll: true });
      aim = placeOf(view, event).map(clamp);
      pointAt(view, cursor, aim);
      const [release, paint] = [this.hold(), this.#begin(view, event.shiftKey)];
      stroke = { pointer: event.pointerId, release, paint };
      paint([aim], true);
    });
    listen("pointermove", (event) => {
      if (stroke?.pointer !== event.pointerId) return;
      // A slow page is given one event for several, which would cut the path's corners.
      const events = [...(event.getCoalescedEvents?.() ?? []), event];
      const path = events.map((each) => placeOf(view, each).map(clamp));
      pointAt(view, cursor, (aim = path.at(-1)));
      stroke.paint(path, true);
    });
    listen("lostpointercapture", (event) => {
      if (stroke?.pointer !== event.pointerId) return;
      stroke.release();
      stroke = null;
      this.bench.ask();
    });
    listen("keydown", (event) => {
      if (stroke) return;
      if (event.key === " " || event.key === "Enter")
        this.#begin(view, event.shiftKey)([aim], false);
      else if (event.key === "z" && (event.ctrlKey || event.metaKey)) this.bench.undo();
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

  /** Start a stroke. It lies on the sketch as that is now, and nothing but its path changes it. */
  #begin(view, opposite) {
    const { card, inputs, sketches } = this.bench.state.question;
    const { panel, index, plot } = view;
    const [original] = panel.scale;
    const { variable } = original;
    const array = sketches.get(variable.name) ?? inputs.get(variable.name);
    const field = labelled(card.signature, variable, array, inputs);
    const planar = panel.kind === "map";
    const [low, high] = planar ? view.range : plot.layout.yaxis.range;
    const few = planar ? levels(original.data) : null;
    const valueAt = (share) => admissible(variable, low + share * (high - low || 1), few);
    const { width, height } = area(view);
    const brush = (planar ? roller : pen)(field, index, {
      drawn: panel.drawn.map(({ name }) => field.axes.find((axis) => axis.name === name)),
      radius: this.#radius,
      radii: [width, height].map((side) => (this.#radius * Math.min(width, height)) / side),
      valueAt,
      value: valueAt(opposite ? 1 - this.#level : this.#level),
      hard: few !== null || !variable.dtype.startsWith("float"),
    });
    return (path, draft) => {
      const data = path.map(brush).at(-1);
      const sent = few ? data : balanced(data, original);
      const named = (values) => new Map([[variable.name, { ...array, data: values }]]);
      this.bench.edit(named(sent), { draft, drawn: sent === data ? [] : named(data) });
    };
  }

  /** Flatten each field to its default or to zero, or to its lowest value if that is above zero. */
  #clear() {
    const { card, inputs, origin } = this.bench.state.question;
    const cleared = sketchable(card.signature).map(({ name, default: usual }) => {
      const lowest = origin.inputs.get(name).data.reduce((a, b) => (b < a ? b : a), Infinity);
      const array = inputs.get(name);
      const blank = (value) => (Number.isNaN(value) ? value : (usual ?? Math.max(0, lowest)));
      return [name, { ...array, data: array.data.map(blank) }];
    });
    this.bench.edit(new Map(cleared));
    this.focus();
  }
}

function admissible({ positive, minimum, maximum, dtype }, value, few) {
  if (few) return few.reduce((a, b) => (Math.abs(b - value) < Math.abs(a - value) ? b : a));
  if (dtype === "bool") return Number(value > 0.5);
  const floor = minimum ?? (positive ? Math.abs(value) / 1000 : -Infinity);
  const allowed = Math.min(Math.max(value, floor), maximum ?? Infinity);
  return dtype === "int64" ? Math.round(allowed) : allowed;
}

function pointAt(view, cursor, [x, y]) {
  const [inner, outer] = [area(view), view.figure.getBoundingClientRect()];
  cursor.style.left = `${inner.left - outer.left + x * inner.width}px`;
  cursor.style.top = `${inner.bottom - outer.top - y * inner.height}px`;
}
