// Sliders for a model's scalar inputs and its number of steps.

import { element } from "./dom.js";
import { number, shortest, withUnits } from "./format.js";
import { isScalar, stepsAxis, trainedRange } from "./signature.js";

const NOTCHES = 200;

/** A slider over [low, high], beside a box that takes any number. `set(value, draft)` reports. */
export function slider({ label, note = "", low, high, value, whole = false }, set) {
  const logarithmic = !whole && low > 0 && high / low > 50;
  const [warp, unwarp] = logarithmic ? [Math.log, Math.exp] : [Number, Number];
  const notches = whole ? high - low : NOTCHES;
  const notch = (x) => (notches * (warp(x) - warp(low))) / (warp(high) - warp(low)) || 0;
  const track = element("input", {
    type: "range",
    min: 0,
    max: notches,
    ariaLabel: `${label} slider`,
  });
  const box = element("input", { type: "number", step: whole ? 1 : "any", required: true });
  const show = (x) => {
    track.value = Math.max(0, Math.min(notches, notch(x)));
    track.ariaValueText = box.value = x;
  };
  const slide = (draft) => {
    const x = unwarp(warp(low) + (track.valueAsNumber / notches) * (warp(high) - warp(low)));
    // Rounding must not carry an end of the trained range outside it.
    const rounded = Math.max(low, Math.min(high, Number(x.toPrecision(4))));
    track.ariaValueText = box.value = rounded;
    set(rounded, draft);
  };
  track.oninput = () => slide(true);
  track.onchange = () => slide(false);
  box.onchange = () => {
    if (!box.reportValidity()) return;
    show(box.valueAsNumber);
    set(box.valueAsNumber, false);
  };
  show(value);
  const row = element("label", { className: "pair" }, element("span", {}, label), box);
  const hint = note ? element("p", { className: "note" }, note) : null;
  return element("div", { className: "slider" }, row, track, hint);
}

export function parameterSliders(bench) {
  const sliders = bench.signature.inputs.filter(isScalar).map((variable) => {
    const value = Number(bench.inputs.get(variable.name).data[0].toPrecision(6));
    const trained = trainedRange(bench.card, variable)?.map((end) => shortest(Math.fround(end)));
    const varied = trained && trained[0] < trained[1];
    const reach = Math.abs(value) / 2 || 1;
    const [low, high] = varied ? trained : [value - reach, value + reach];
    const seen = varied ? `Trained on ${number(low)} to ${number(high)}.` : "";
    const note = [variable.description.replace(/([^.])$/, "$1."), seen].join(" ").trim();
    const set = (x, draft) =>
      bench.edit(variable.name, { shape: [], data: Float32Array.of(x) }, draft);
    return slider({ label: withUnits(variable), note, low, high, value }, set);
  });
  if (bench.signature.axes.some((axis) => axis.kind === "steps")) {
    const high = Math.max(3 * stepsAxis(bench.signature).size, 10);
    const steps = { label: "steps", low: 1, high, value: bench.steps, whole: true };
    sliders.push(slider(steps, (x, draft) => bench.setSteps(x, draft)));
  }
  return sliders;
}
