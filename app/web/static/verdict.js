// Who answered, how far to trust it, and how it compares.

import { matched } from "./bench.js";
import { $, element, tableParts } from "./dom.js";
import { relativeError } from "./fields.js";
import { NONE, duration, percent } from "./format.js";

export function showVerdict(bench) {
  const [tone, title, text] = verdict(bench);
  // A change of height during a drag would move the plots under the pointer.
  const dragging = bench.results.prediction?.draft;
  $("verdict").style.height = dragging ? `${$("verdict").offsetHeight}px` : "";
  $("verdict").className = `banner ${tone}`;
  // A screen reader announces the title whenever it is written.
  if ($("verdict-title").textContent !== title) $("verdict-title").textContent = title;
  $("verdict-text").textContent = text;
  $("working").hidden = !bench.working;
  $("bench").ariaBusy = bench.working;
  $("panels").dataset.tone = tone;
  showScores(bench);
}

function verdict({ results: { prediction: answer, solver }, card }) {
  if (!answer) return ["", "Predicting…", ""];
  const { error, source, bound, reason, draft, query } = answer;
  if (error) return ["bad", error.refused ? "Refused: no answer" : "No answer", error.message];
  if (source === "solver") return ["warn", "The solver answered, not the surrogate", reason];
  const tolerance = query.tolerance ?? card.tolerance;
  // A tolerance that the user has widened overrides the reasons, as it does on the server.
  if (Number.isNaN(bound) ? reason : bound > tolerance) {
    const why = reason || `Its error bound, ${percent(bound)}, is over ${percent(tolerance)}.`;
    return ["bad", draft ? "Preview: not to be trusted" : "Do not trust this field", why];
  }
  if (Number.isNaN(bound)) {
    const remedy = "This model has no error bound. Give it one with fieldcast calibrate.";
    return ["", "The surrogate answered, unchecked", remedy];
  }
  const text = `Its error bound is ${percent(bound)}, within the tolerance of ${percent(tolerance)}.`;
  const took = `It took ${duration(answer.milliseconds)}`;
  if (!matched(answer, solver)) return ["good", "The surrogate answered", `${text} ${took}.`];
  const truth = relativeError(card.signature.outputs, answer.arrays, solver.arrays);
  const times = `${took} and the solver ${duration(solver.milliseconds)}`;
  const checked = `${text} ${times}; they differ by ${percent(truth)}.`;
  if (truth <= tolerance) return ["good", "The surrogate answered", checked];
  return ["warn", "The surrogate answered, and the solver disagrees", checked];
}

function showScores({ results: { prediction, other, solver }, signature, inputs }) {
  const row = (name, answer) => {
    if (answer.error) {
      return [name, element("span", { className: "failure" }, answer.error.message), "", "", ""];
    }
    const measured = answer !== solver && matched(answer, solver);
    return [
      name,
      element("span", { className: `badge ${answer.source}`, title: answer.reason }, answer.source),
      duration(answer.milliseconds),
      percent(answer.bound),
      measured ? percent(relativeError(signature.outputs, answer.arrays, solver.arrays)) : NONE,
    ];
  };
  const taken = other?.card.signature.inputs.map((variable) => variable.name) ?? [];
  const ignored = [...inputs.keys()].filter((name) => !taken.includes(name)).join(", ");
  const rows = [
    prediction?.arrays && row(prediction.card.name, prediction),
    other && row(other.card.name + (ignored && ` (does not take ${ignored})`), other),
    solver && row("Classical solver", solver),
  ].filter(Boolean);
  const headings = ["", "Answered by", "Time", "Error bound", "True error"];
  $("scores").replaceChildren(...tableParts(headings, rows));
  $("results").hidden = rows.length === 0;
  $("scores-note").hidden = !solver?.arrays;
}
