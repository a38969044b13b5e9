// A slider and a player for each axis that is not drawn: time, components, slices and cuts.

import { button, element } from "./dom.js";
import { positionOn } from "./stage.js";

const FRAME_MS = 220;
/** A long axis plays faster, so that one pass takes about this long. */
const PASS_MS = 5000;
const still = matchMedia("(prefers-reduced-motion: reduce)");

export class Selectors {
  /** The axis across which a volume is sliced. */
  normal = null;
  /** The places that the user has chosen, by axis. */
  chosen = new Map();
  #places = new Map();
  #rows = new Map();
  #playing = null;
  #timer = null;
  #slicer = null;

  /** `view` has the `places` and the `normal` to start with, if a link gave any. */
  constructor(container, signature, view, onChange) {
    this.container = container;
    this.onChange = onChange;
    container.replaceChildren();
    const domain = signature.inputs.flatMap((variable) => variable.domain);
    const space = [...signature.axes.filter((axis) => axis.kind === "space"), ...domain];
    const names = space.map((axis) => axis.name);
    if (space.length > 2) this.#addSlicer(names, view.normal);
    [this.chosen, this.#places] = [new Map(view.places), new Map(view.places)];
    const time = signature.rollout && signature.outputs[0].axes[0];
    if (time && !still.matches && !this.chosen.has(time)) this.#playing = time;
  }

  /** The chosen place on `axis`. */
  index = ({ name, kind, size, first }) => {
    first ??= { space: Math.floor(size / 2), steps: still.matches ? size - 1 : 0 }[kind] ?? 0;
    return Math.min(this.#places.get(name) ?? first, size - 1);
  };

  /** Offer exactly these axes. */
  show(axes) {
    const wanted = new Map(axes.filter((axis) => axis.size > 1).map((axis) => [axis.name, axis]));
    for (const [name, row] of this.#rows) row.node.hidden = !wanted.has(name);
    for (const [name, axis] of wanted) {
      if (!this.#rows.has(name)) this.#rows.set(name, this.#addRow(name));
      const row = Object.assign(this.#rows.get(name), { axis });
      const position = positionOn(axis, this.index(axis));
      Object.assign(row.slider, { max: axis.size - 1, value: this.index(axis) });
      row.slider.ariaValueText = row.label.textContent = position;
      const playing = this.#playing === name;
      row.slider.ariaLabel = axis.label;
      row.play.ariaLabel = row.play.title = `${playing ? "Pause" : "Play"} ${axis.label}`;
      row.play.className = playing ? "pause" : "play";
    }
    if (wanted.has(this.#playing)) this.#schedule(wanted.get(this.#playing));
  }

  pause() {
    if (this.#playing !== null) this.#choose(this.#playing);
    this.#play(null);
  }

  #choose(name, place = this.#places.get(name) ?? 0) {
    this.#places.set(name, place);
    this.chosen.set(name, place);
  }

  #addRow(name) {
    const slider = element("input", { type: "range", min: 0 });
    slider.oninput = () => {
      if (this.#playing === name) this.#play(null);
      this.#choose(name, slider.valueAsNumber);
      this.onChange();
    };
    const play = button("", () => {
      const playing = this.#playing === name;
      this.pause();
      if (!playing) this.#play(name);
      this.onChange();
    });
    const label = element("span");
    const node = element("div", { className: "selector" }, play, slider, label);
    this.container.insertBefore(node, this.#slicer);
    return { node, slider, play, label };
  }

  #addSlicer(names, normal) {
    const choice = element("select", {}, ...names.map((name) => new Option(name, name)));
    this.normal = choice.value = names.includes(normal) ? normal : names.at(-1);
    choice.onchange = () => {
      this.normal = choice.value;
      this.onChange();
    };
    this.#slicer = element("label", { className: "slicer" }, "Slice across", choice);
    this.container.append(this.#slicer);
  }

  #play(name) {
    clearTimeout(this.#timer);
    this.chosen.delete(name);
    [this.#playing, this.#timer] = [name, null];
  }

  /** Each frame is asked for once the last is drawn, so a slow machine plays slower. */
  #schedule(axis) {
    const atEnd = this.index(axis) === axis.size - 1;
    const pause = (atEnd ? 3 * FRAME_MS : 0) + Math.min(FRAME_MS, PASS_MS / axis.size);
    this.#timer ??= setTimeout(() => {
      const current = this.#rows.get(axis.name).axis;
      this.#timer = null;
      this.#places.set(axis.name, (this.index(current) + 1) % current.size);
      this.onChange();
    }, pause);
  }
}
