// Which plots a state needs. Each panel is {role, title, variable, series, kind, ...}.

import { outcome, truthOf } from "./bench.js";
import { distance, drawnAxes, labelled } from "./fields.js";
import { count, number, spelledOut } from "./format.js";
import { parseQuantity } from "./quantities.js";
import { meshOf, plotted, trainedRange } from "./signature.js";

export function panelsOf(state, normal) {
  const { question } = state;
  const { signature } = question.card;
  const inputs = plotted(signature).map((variable) => inputPanel(question, variable, normal));
  inputs.unshift(...meshPanels(question));
  const answers = answersOf(state);
  if (answers.length === 0) return inputs;
  const asked = (state.preview ?? state).question;
  const quantities = asked.quantities.map((text) => parseQuantity(asked, text));
  const outputs = signature.outputs.flatMap((variable) => {
    const probes = quantities.filter(({ output, place }) => place && output === variable);
    return outputPanels(asked, answers, variable, normal).map((each) => ({ ...each, probes }));
  });
  // The solver that is run beside a prediction gives fields alone.
  const given = quantities.filter(({ variable }) => answers[0].arrays.has(variable.name));
  return [...inputs, ...outputs, ...given.map((each) => quantityPanel(asked, answers[0], each))];
}

function meshPanels({ card: { signature }, inputs }) {
  const mesh = meshOf(signature, inputs);
  if (!mesh) return [];
  const [[nodes], [cells] = []] = [mesh.points.shape, mesh.cells?.shape];
  const name = `${count(nodes)} nodes${cells ? `, ${count(cells)} cells` : ""}`;
  const variable = { name: "mesh", axes: [mesh.node] };
  // The points stand in for values, so that the plot is drawn again only when they change.
  const array = { shape: [mesh.points.data.length], data: mesh.points.data };
  const series = [{ label: "Mesh", field: labelled(signature, variable, array, inputs) }];
  return [{ ...panel("shape", "Mesh", series), subtitle: name }];
}

function inputPanel({ card, inputs, framed, sketches }, variable, normal) {
  const field = (arrays) => labelled(card.signature, variable, arrays.get(variable.name), inputs);
  const given = { label: "Input", field: field(inputs), tone: "muted" };
  // The scale does not follow the input, so that it holds still under the brush.
  const scaling = { scale: [field(framed)], flatRange: trainedRange(card, variable) };
  const plain = { ...panel("input", "Input", [given], normal), ...scaling };
  if (!sketches.has(variable.name)) return plain;
  const sketch = { label: "Sketch", field: field(sketches), tone: "accent" };
  const series = plain.kind === "lines" ? [sketch, given] : [sketch];
  return { ...plain, title: "Sketch, sent less its mean", series };
}

/** The answers to draw, each with its `label` and `tone`. The first is the one that counts. */
function answersOf(state) {
  const { question, preview, surrogate, solver, rival } = state;
  const as = (answer, label, tone) => answer?.arrays && { ...answer, label, tone };
  if (question.draft) return [as(preview?.surrogate, "Preview", "accent")].filter(Boolean);
  const final = outcome(state);
  const name = question.rival ? question.card.name : "Prediction";
  const own = as(surrogate, surrogate?.trusted ? name : `${name}, not trusted`, "accent");
  const other = as(rival, question.rival?.name + (rival?.trusted ? "" : ", not trusted"), "rival");
  if (final === surrogate)
    return own ? [own, as(solver, "Solver", "truth"), other].filter(Boolean) : [];
  const truth = as(truthOf(state), "Solver's answer", "truth");
  return truth ? [truth, ...(solver?.arrays || other ? [own, other] : [])].filter(Boolean) : [];
}

function outputPanels({ card, inputs }, answers, variable, normal) {
  const all = answers.map(({ arrays, label, tone }) => {
    const field = labelled(card.signature, variable, arrays.get(variable.name), inputs);
    return { label, tone, field };
  });
  const [own, truth, rival] = ["accent", "truth", "rival"].map((t) =>
    all.find((s) => s.tone === t),
  );
  const gap = (role, title, a, b) => ({
    ...panel(role, title, [{ ...a, field: distance(a.field, b.field) }], normal),
    isError: true,
  });
  const gaps = [
    truth && own && gap("error", rival ? `Error of ${card.name}` : "Error", own, truth),
    truth && rival && gap("rival-error", `Error of ${rival.label}`, rival, truth),
    !truth && rival && gap("difference", "Difference", rival, own),
  ].filter(Boolean);
  for (const each of gaps) each.scale = gaps.map(({ series: [{ field }] }) => field);

  const together = panel("answer", all.length > 1 ? "Output" : all[0].label, all, normal);
  if (together.kind === "number") return [together];
  if (together.kind === "lines") {
    const errors = gaps.flatMap((each) => each.series);
    return [together, ...(errors.length > 1 ? [panel("error", "Error", errors, normal)] : gaps)];
  }
  const roles = { accent: "surrogate", truth: "truth", rival: "rival" };
  const maps = all.map((one, place) => ({
    ...panel(place === 0 ? "answer" : roles[one.tone], one.label, [one], normal),
    scale: together.scale,
    cut: together.kind === "map",
  }));
  const drawn = together.drawn.slice(0, 1);
  const cut = { ...together, role: "cut", title: "Cut", kind: "lines", drawn };
  return [...maps, ...gaps, ...(together.kind === "map" ? [cut] : [])];
}

function quantityPanel({ card, inputs }, { arrays, label, tone }, { variable }) {
  const [field, bound] = [variable.name, `${variable.name}_bound`].map((name) =>
    labelled(card.signature, variable, arrays.get(name), inputs),
  );
  const edge = (sign) => ({ ...field, data: field.data.map((x, i) => x + sign * bound.data[i]) });
  const widest = Math.max(...bound.data);
  const within = `, within ± ${number(widest, 2)} ${variable.units}`.trimEnd();
  const title = label + (field.axes.length && widest >= 0 ? within : "");
  const shown = panel("quantity", title, [{ label, tone, field, bound }]);
  return { ...shown, scale: [field, edge(-1), edge(1)] };
}

function panel(role, title, series, normal) {
  const { field } = series[0];
  const drawn = drawnAxes(field, normal);
  const kinds = ["number", drawn[0]?.domain?.length > 1 ? "points" : "lines", "map"];
  const kind = field.mesh ? "mesh" : kinds[drawn.length];
  const { variable } = field;
  const scale = series.map((one) => one.field);
  return { role, title, subtitle: spelledOut(variable), variable, kind, series, drawn, scale };
}

/** The axes of a panel that are not drawn, and so need a selector. */
export const selectedAxes = ({ series, drawn }) =>
  series[0].field.axes.filter((axis) => !drawn.some(({ name }) => name === axis.name));
