// Controls for a model's numbers: a slider for each scalar and for the steps, a box for each list.

import { element } from "./dom.js";
import { number, shortest, withUnits } from "./format.js";
import { scalar, stepsOf } from "./question.js";
import * as signatures from "./signature.js";

const NOTCHES = 200;
/** As on the server. A schedule is lengthened here before the server can refuse it. */
const [MAX_STEPS, MAX_LOG_STEPS] = [1000, 100_000];

/**
 * A slider over [low, high], beside a box that takes any number from `least` to `most`.
 * `set(value, draft)` reports a change, and `show(value, locked)` displays one.
 */
export function slider({ label, note = "", low, high, least, most, value, whole = false }, set) {
  const logarithmic = !whole && low > 0 && high / low > 50;
  const [warp, unwarp] = logarithmic ? [Math.log, Math.exp] : [Number, Number];
  const notches = whole ? high - low : NOTCHES;
  const notch = (x) => (notches * (warp(x) - warp(low))) / (warp(high) - warp(low)) || 0;
  const ariaLabel = `${label} slider`;
  const track = element("input", { type: "range", min: 0, max: notches, ariaLabel });
  const limits = { min: least ?? "", max: most ?? "", step: whole ? 1 : "any" };
  const box = element("input", { type: "number", required: true, ...limits });
  let [shown, dragging] = [null, false];
  const show = (x, locked = false) => {
    track.disabled = box.disabled = locked;
    if (x === shown) return;
    track.value = Math.max(0, Math.min(notches, notch(x)));
    track.ariaValueText = box.value = shown = x;
  };
  const slide = (draft) => {
    const x = unwarp(warp(low) + (track.valueAsNumber / notches) * (warp(high) - warp(low)));
    const digits = 4 + Math.max(0, Math.floor(Math.log10(Math.abs(x) / (high - low || 1))));
    const rounded = whole ? Math.round(x) : Number(x.toPrecision(digits));
    // Rounding must neither pass an end of the trained range nor stop short of it.
    const end = { 0: low, [notches]: high }[track.value];
    track.ariaValueText = box.value = shown = end ?? Math.max(low, Math.min(high, rounded));
    set(shown, (dragging = draft));
  };
  track.oninput = () => slide(true);
  // A slider that is let go where it began reports no change.
  track.onchange =
    track.onpointerup =
    track.ontouchend =
    track.onblur =
      () => {
        if (dragging) slide(false);
      };
  box.onchange = () => {
    if (!box.reportValidity()) return;
    show(box.valueAsNumber);
    set(shown, false);
  };
  show(value);
  const row = element("label", { className: "pair" }, element("span", {}, label), box);
  const hint = note ? element("p", { className: "note" }, note) : null;
  return { node: element("div", { className: "slider" }, row, track, hint), show };
}

/** Each control is {node, follow(question)}. */
export function numberControls(bench) {
  const { signature } = bench.card;
  const isList = (v) => v.axes.length === 1 && !signatures.isField(signature, v);
  return [
    ...signature.inputs
      .filter(signatures.isScalar)
      .map((v) => (signatures.isChoice(v) ? choiceList : scalarSlider)(bench, v)),
    ...signatures
      .settable(signature)
      .filter(isList)
      .map((variable) => listBox(bench, variable)),
    ...(signatures.stepsAxis(signature) ? [stepsSlider(bench)] : []),
  ];
}

function scalarSlider(bench, variable) {
  const valueIn = ({ inputs }) => shortest(inputs.get(variable.name).data[0]);
  const value = valueIn(bench.state.question);
  const trained = signatures.trainedRange(bench.card, variable)?.map(shortest);
  const varied = trained && trained[0] < trained[1];
  const whole = !variable.dtype.startsWith("float");
  const reach = whole ? 1 : Math.abs(value) / 2 || 1;
  const [low, high] = varied ? trained : [value - reach, value + reach];
  const seen = varied ? `Trained on ${number(low, 4)} to ${number(high, 4)}.` : "";
  const note = [variable.description.replace(/([^.])$/, "$1."), seen].join(" ").trim();
  const set = (x, draft) => bench.edit(new Map([[variable.name, scalar(x)]]), { draft });
  const { node, show } = slider({ label: withUnits(variable), note, low, high, value, whole }, set);
  const fixed = ({ card, rival }) => signatures.fixedInputs(card, rival).has(variable.name);
  return { node, follow: (question) => show(valueIn(question), fixed(question)) };
}

function choiceList(bench, { name, choices }) {
  const list = element("select", { ariaLabel: name }, ...choices.map((word) => new Option(word)));
  list.onchange = () => bench.edit(new Map([[name, scalar(list.selectedIndex)]]));
  const follow = ({ inputs }) => (list.selectedIndex = inputs.get(name).data[0]);
  return { node: element("label", { className: "pair" }, element("span", {}, name), list), follow };
}

function stepsSlider(bench) {
  const { signature, calibration } = bench.card;
  const usual = signatures.stepsAxis(signature).size;
  const horizon = calibration?.steps;
  const note = horizon ? `The bound was calibrated on ${horizon} steps.` : "";
  const most = signatures.isSeries(signature) ? MAX_LOG_STEPS : MAX_STEPS;
  const range = { low: 1, high: Math.max(horizon ?? 3 * usual, usual), least: 1, most };
  const options = { label: "steps", note, ...range, value: usual, whole: true };
  const { node, show } = slider(options, (x, draft) => bench.setSteps(x, draft));
  return { node, follow: (question) => show(stepsOf(question)) };
}

/** A schedule or a short vector, as numbers to type or to paste from a spreadsheet. */
function listBox(bench, variable) {
  const { signature } = bench.card;
  const scheduled = signatures.schedules(signature).includes(variable.name);
  const { size } = signatures.axisOf(signature, variable.axes[0]);
  const label = withUnits(variable) + (scheduled ? ", at each step" : "");
  const box = element("textarea", { rows: 3, spellcheck: false, ariaLabel: label });
  const fault = (words) => {
    const wrong = words.find((word) => !Number.isFinite(Number(word)));
    if (wrong)
      return `${wrong} is not a number. Put a space between numbers, and a point in decimals.`;
    if (scheduled) return words.length ? "" : "Give a number for each step.";
    return words.length === size ? "" : `Give ${size} numbers.`;
  };
  box.onchange = () => {
    const words = wordsIn(box.value);
    box.setCustomValidity(fault(words));
    if (!box.reportValidity()) return;
    const array = { shape: [words.length], data: Float64Array.from(words, Number) };
    bench.edit(new Map([[variable.name, array]]), { typed: true });
  };
  let shown = null;
  const follow = ({ inputs }) => {
    if (shown === inputs.get(variable.name)) return;
    shown = inputs.get(variable.name);
    box.value = textOf(shown.data);
    box.setCustomValidity("");
  };
  const title = element("span", {}, label);
  box.title = "Numbers in turn. “5 for 10” repeats 5 ten times.";
  return { node: element("div", { className: "stack" }, title, box), follow };
}

/** A comma between digits could be a decimal one, so it does not part numbers. */
const wordsIn = (text) =>
  text
    .replace(/([^\s;]+) for (\d{1,6})\b(?!\.)/g, (_, word, times) => ` ${word}`.repeat(times))
    .split(/,(?:\s+|$)|[\s;]+/)
    .filter(Boolean);

/** Numbers as text, with a line of its own for each one that is held for long. */
function textOf(data) {
  const runs = [];
  for (const value of data) {
    if (runs.at(-1)?.value === value) runs.at(-1).times++;
    else runs.push({ value, times: 1 });
  }
  const written = ({ value, times }) =>
    times > 2 ? `\n${shortest(value)} for ${times}\n` : `${shortest(value)}  `.repeat(times);
  return runs.map(written).join("").replaceAll("\n\n", "\n").trim();
}
