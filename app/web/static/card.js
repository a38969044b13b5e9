// The model card: what a model takes, what it has seen, and how it was measured.

import { element, tableParts } from "./dom.js";
import { NONE, count, duration, number, percent, withUnits } from "./format.js";
import { axisOf, trainedRange } from "./signature.js";

const table = (headings, rows) =>
  element("div", { className: "scroll" }, element("table", {}, ...tableParts(headings, rows)));

export function modelCard(card) {
  const { signature } = card;
  const variable = (role) => (each) => [
    withUnits(each),
    role,
    element(
      "span",
      { title: each.axes.join(" × ") },
      each.axes.map((name) => axisOf(signature, name).size).join(" × ") || "number",
    ),
    [...new Set(trainedRange(card, each)?.map((end) => number(end)))].join(" to ") || NONE,
    each.description,
  ];
  const variables = [
    ...signature.inputs.map(variable("input")),
    ...signature.outputs.map(variable("output")),
  ];
  const errors = Object.entries(card.errors).map(([name, measured]) => [
    name,
    ...["relative_l2", "median", "p99", "worst"].map((key) => percent(measured[key])),
    measured.samples ? count(measured.samples) : NONE,
  ]);
  return [
    facts(card),
    table(["Array", "Role", "Shape", "Trained range", "Meaning"], variables),
    errors.length
      ? table(["Error on", "Mean", "Median", "99th pct.", "Worst", "Samples"], errors)
      : element("p", { className: "note" }, "This model's error has not been measured."),
    element(
      "details",
      {},
      element("summary", {}, "The whole card"),
      element("pre", { tabIndex: 0 }, JSON.stringify(card, null, 2)),
    ),
  ];
}

function facts(card) {
  const { signature, equation, architecture, training, calibration } = card;
  const domain = [
    ...signature.axes.filter((axis) => axis.kind === "space"),
    ...signature.inputs.flatMap((variable) => variable.domain),
  ].map(({ name, start, stop, convention }) => {
    const end = convention === "periodic" ? "), periodic" : "]";
    return `${name} in [${number(start)}, ${number(stop)}${end}`;
  });
  const weights = training.weights ? `, ${count(training.weights)} weights` : "";
  const rows = [
    ["Equation", equation ? `${equation.name}${listed(equation.settings)}` : "None: data alone"],
    ["Domain", domain.join("; ")],
    ["Network", architecture.name + weights],
    ["Training", trained(card)],
    ["Error bound", calibration ? covered(calibration) : "None"],
    ["Calibrated on", card.grids.calibrated.map((grid) => grid.join(" × ")).join(", ")],
    ["Measured against", card.reference?.replace(" with the settings under `equation`", "")],
    ["Version", card.version],
  ].filter(([, text]) => text);
  const items = rows.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]);
  return element("dl", {}, ...items);
}

function trained({ training: { steps, seconds, hardware }, data }) {
  const samples = data.training_samples;
  const source = samples ? `, from ${count(samples)} samples` : "";
  return steps && `${count(steps)} steps in ${duration(1000 * seconds)} on ${hardware}${source}`;
}

const covered = ({ coverage, coverage_samples: samples, coverage_method: method, guaranteed }) =>
  `Held for ${percent(coverage)} of ${count(samples)} samples (${method})` +
  (guaranteed ? "" : ". Too few for a guarantee");

function listed(settings) {
  const brief = (value) => [value].flat().map((x) => (typeof x === "number" ? number(x, 4) : x));
  const items = Object.entries(settings)
    .filter(([, value]) => value !== null)
    .map(([key, value]) => `${key.replaceAll("_", " ")} ${brief(value).join(" to ")}`);
  return items.length ? ` (${items.join(", ")})` : "";
}
