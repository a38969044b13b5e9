// Which plots an experiment needs. Each panel is {role, title, subtitle, series, kind, ...}.

import { matched } from "./bench.js";
import { distance, drawnAxes, labelled } from "./fields.js";
import { withUnits } from "./format.js";
import { isPoints, isScalar } from "./signature.js";

export function panelsOf(bench, normal) {
  const { signature, inputs, origin } = bench;
  const shown = signature.inputs.filter((variable) => !isScalar(variable) && !isPoints(variable));
  const inputPanels = shown.map((variable) => {
    const label = (arrays) => labelled(signature, variable, arrays.get(variable.name), inputs);
    const field = label(inputs);
    return {
      ...panel("input", "Input", [{ label: "input", field, tone: "muted" }], normal),
      // The scale stays that of the loaded input, so that it holds still under the brush.
      scale: [label(origin.inputs)],
    };
  });
  return [...inputPanels, ...signature.outputs.flatMap((v) => outputPanels(bench, v, normal))];
}

function outputPanels({ signature, results }, variable, normal) {
  const { prediction, solver, other } = results;
  if (!prediction?.arrays) return [];
  const series = (answer, label, tone) => ({
    label,
    tone,
    field: labelled(signature, variable, answer.arrays.get(variable.name), answer.inputs),
  });
  const name = (answer, usual) => (answer.source === "solver" ? `Solver, for ${usual}` : usual);
  const own = other ? name(prediction, prediction.card.name) : null;
  const alone = prediction.source === "solver" ? "Solver's answer" : "Prediction";
  const first = series(prediction, own ?? alone, "accent");
  const truth = matched(prediction, solver) && series(solver, "Solver", "truth");
  const rival = matched(prediction, other) && series(other, name(other, other.card.name), "rival");
  const all = [first, truth, rival].filter(Boolean);
  const gap = (role, title, a, b) => ({
    ...panel(role, title, [{ ...a, field: distance(a.field, b.field) }], normal),
    isError: true,
  });
  const gaps = [
    truth && gap("error", rival ? `Error of ${first.label}` : "Error", first, truth),
    truth && rival && gap("rival-error", `Error of ${rival.label}`, rival, truth),
    !truth && rival && gap("difference", "Difference", rival, first),
  ].filter(Boolean);
  for (const each of gaps) each.scale = gaps.map(({ series: [{ field }] }) => field);

  const together = panel("answer", all.length > 1 ? "Output" : first.label, all, normal);
  if (together.kind === "number") return [together];
  if (together.kind === "lines") {
    const errors = gaps.flatMap((each) => each.series);
    return [together, ...(errors.length > 1 ? [panel("error", "Error", errors, normal)] : gaps)];
  }
  const maps = all.map((one) => ({
    ...panel(one === first ? "answer" : one.tone, one.label, [one], normal),
    scale: together.scale,
    cut: together.kind === "map",
  }));
  const cut = { ...together, title: "Cut", kind: "lines", drawn: together.drawn.slice(0, 1) };
  return [...maps, ...gaps, ...(together.kind === "map" ? [cut] : [])];
}

function panel(role, title, series, normal) {
  const { field } = series[0];
  const drawn = drawnAxes(field, normal);
  const kinds = ["number", drawn[0]?.domain?.length > 1 ? "points" : "lines", "map"];
  return {
    role,
    title,
    subtitle: withUnits(field.variable),
    kind: kinds[drawn.length],
    series,
    drawn,
    scale: series.map((one) => one.field),
  };
}

/** The axes of a panel that are not drawn, and so need a selector. */
export const selectedAxes = ({ series, drawn }) =>
  series[0].field.axes.filter((axis) => !drawn.some(({ name }) => name === axis.name));
