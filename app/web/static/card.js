// The model card: what a model takes, what it has seen, and how it was measured.

import { element, tableParts } from "./dom.js";
import { NONE, count, number, percent, withUnits } from "./format.js";
import { axisOf, trainedRange } from "./signature.js";

const table = (headings, rows) =>
  element("div", { className: "scroll" }, element("table", {}, ...tableParts(headings, rows)));

export function modelCard(card) {
  const { signature } = card;
  const variable = (role) => (each) => [
    withUnits(each),
    role,
    each.axes.map((name) => `${name} ${axisOf(signature, name).size}`).join(" × ") || "number",
    trainedRange(card, each)?.map((end) => number(end)).join(" to ") ?? NONE,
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
      ? table(["Error on", "Mean", "Median", "99th percentile", "Worst", "Samples"], errors)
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
  const { signature, equation, architecture } = card;
  const domain = [
    ...signature.axes.filter((axis) => axis.kind === "space"),
    ...signature.inputs.flatMap((variable) => variable.domain),
  ].map(({ name, start, stop, convention }) => {
    const end = convention === "periodic" ? "), periodic" : "]";
    return `${name} in [${number(start)}, ${number(stop)}${end}`;
  });
  const rows = [
    ["Equation", equation ? named(equation) : "None: learned from data alone"],
    ["Domain", domain.join("; ")],
    ["Architecture", named(architecture)],
    ["Data", listed(card.data)],
    ["Training", listed(card.training)],
    ["Version", card.version],
  ].filter(([, text]) => text);
  const items = rows.flatMap(([term, text]) => [element("dt", {}, term), element("dd", {}, text)]);
  return element("dl", {}, ...items);
}

const named = ({ name, settings }) => (listed(settings) ? `${name} (${listed(settings)})` : name);

/** The plain values of a record. Nested ones are left to the whole card. */
function listed(record) {
  const brief = (value) => (typeof value === "number" && value % 1 ? number(value) : value);
  return Object.entries(record)
    .filter(([, value]) => typeof value !== "object" && value !== false)
    .map(([key, value]) => key.replaceAll("_", " ") + (value === true ? "" : ` ${brief(value)}`))
    .join(", ");
}
