// The model card: what a model takes, what it has seen, and how it was measured.

import { element, tableParts } from "./dom.js";
import { NONE, count, duration, moment, number, percent, relative, withUnits } from "./format.js";
import { axisOf, isChoice, isPoints, entryOf, spaceOf, trainedRange } from "./signature.js";

export const table = (headings, rows) =>
  element("div", { className: "scroll" }, element("table", {}, ...tableParts(headings, rows)));

/** What the model does, in a sentence. */
export function purpose({ name, signature: { inputs, outputs } }) {
  const said = (v) => (v.description ? `${v.name} (${v.description})` : v.name);
  const list = (variables) => new Intl.ListFormat("en-GB").format(variables.map(said));
  return `${name} predicts ${list(outputs)} from ${list(inputs.filter((v) => !isPoints(v) && !v.indexes))}.`;
}

export function modelCard(card) {
  const { signature } = card;
  const variable = (role) => (each) => [
    withUnits(each),
    role,
    element(
      "span",
      { title: each.axes.join(" × ") },
      each.axes.map((name) => axisOf(signature, name).size).join(" × ") ||
        (isChoice(each) ? "word" : "number"),
    ),
    each.choices.join(", ") ||
      [...new Set(trainedRange(card, each)?.map((end) => number(end, 4)))].join(" to ") ||
      NONE,
    each.description,
  ];
  const variables = [
    ...signature.inputs.map(variable("input")),
    ...signature.outputs.map(variable("output")),
  ];
  const errors = Object.entries(card.errors).map(([name, measured]) => [
    name,
    ...["relative_l2", "median", "p99", "worst"].map((key) => relative(measured[key])),
    measured.samples ? count(measured.samples) : NONE,
  ]);
  return [
    facts(card),
    table(["Array", "Role", "Shape", "Trained range", "Meaning"], variables),
    errors.length
      ? table(["Relative error on", "Mean", "Median", "99th pct.", "Worst", "Samples"], errors)
      : element("p", { className: "note" }, "This model's error has not been measured."),
    ...(card.versions.length > 1 ? [versions(card)] : []),
    element(
      "details",
      {},
      element("summary", {}, "The whole card"),
      element("pre", { tabIndex: 0 }, JSON.stringify(card, null, 2)),
    ),
  ];
}

function versions({ name, version: shown, versions: kept }) {
  const row = ({ version, current, saved, architecture, median_error: error }) => {
    const href = `#${new URLSearchParams({ model: name, ...(!current && { version }) })}`;
    const notes = [current && "current", version === shown && "shown"].filter(Boolean);
    const link = version === shown ? version : element("a", { href }, version);
    return [link, notes.join(", "), moment(saved), architecture, relative(error)];
  };
  return table(["Kept version", "", "Saved", "Network", "Median error"], kept.map(row));
}

function facts(card) {
  const { signature, architecture, training, calibration } = card;
  const domain = [
    ...spaceOf(signature),
    ...signature.inputs.flatMap((variable) => variable.domain),
  ].map(({ start, stop, convention, positions, ...axis }) => {
    const end = convention === "periodic" ? "), periodic" : "]";
    const uneven = positions ? ", on uneven nodes" : "";
    return `${withUnits(axis)} in [${number(start, 5)}, ${number(stop, 5)}${end}${uneven}`;
  });
  const weights = training.weights ? `, ${count(training.weights)} weights` : "";
  const rows = [
    ["Equation", equationOf(card)],
    ["Domain", domain.join("; ")],
    ["Network", architecture.name + weights],
    ["Training", trained(card)],
    ["Error bound", calibration ? covered(calibration) : "None"],
    ["Intervals", calibration?.interval_coverage && heldLater(calibration.interval_coverage)],
    ["Tolerance", card.tolerance && `${card.tolerance}, unless a request sets another`],
    ["Calibrated grids", card.grids.calibrated.map((grid) => grid.join(" × ")).join(", ")],
    ["Typical miss", missed(card)],
    ["Measured against", card.reference?.replace(" with the settings under `equation`", "")],
    ["Version", card.version],
  ].filter(([, text]) => text);
  const items = rows.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]);
  return element("dl", {}, ...items);
}

/** A discovered equation is its model's description, with a line for each unknown. */
function equationOf({ equation, description, training: { equations, verdict } }) {
  if (!equations) return equation ? equation.name + listed(equation.settings) : "None: data alone";
  const fit = `Discovered from data. The fit is ${verdict}.`;
  return element("div", {}, element("pre", { tabIndex: 0 }, description), fit);
}

function trained({ training: { steps, seconds, hardware }, data }) {
  const samples = data.training_samples;
  const source = samples ? `, from ${count(samples)} samples` : "";
  return steps && `${count(steps)} steps in ${duration(1000 * seconds)} on ${hardware}${source}`;
}

function missed({ signature, errors }) {
  const rmse = (errors.test ?? errors.calibration)?.rmse;
  const measured = signature.outputs.filter(({ name }) => entryOf(rmse, name) !== null);
  const misses = measured.map(({ name, units }) =>
    `${name} by ${number(rmse[name])} ${units}`.trim(),
  );
  return misses.length ? `${misses.join(", ")} (root mean square)` : "";
}

const covered = ({ coverage, coverage_samples: samples, coverage_method: method, guaranteed }) =>
  `Held for ${percent(coverage)} of ${count(samples)} samples (${method})` +
  (guaranteed ? "" : ". This is an estimate, not a guarantee");

const heldLater = (share) => `Held for ${percent(share)} of the values in the latest rows`;

function listed(settings) {
  const brief = (value) => [value].flat().map((x) => (typeof x === "number" ? number(x, 4) : x));
  const items = Object.entries(settings)
    .filter(([, value]) => [value].flat().every((x) => typeof x !== "object"))
    .map(([key, value]) => `${key.replaceAll("_", " ")} ${brief(value).join(" to ")}`);
  return items.length ? ` (${items.join(", ")})` : "";
}
