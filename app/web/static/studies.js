// The form that starts a study of the page's model, around the page's input.

import { address, request } from "./api.js";
import { $, element } from "./dom.js";
import { shortest, withUnits } from "./format.js";
import { act } from "./jobs.js";
import { plain } from "./question.js";
import { isChoice, isField, isGeometry, settable, trainedRange } from "./signature.js";

/** Set up the form, and give the function that offers a question's quantities as goals. */
export function studyControls(bench) {
  const { card } = bench;
  const form = $("study");
  const fields = card.equation && card.has_solver && !card.signature.inputs.some(isGeometry);
  const free = (variable) => fields || !isField(card.signature, variable);
  const rows = settable(card.signature)
    .filter(free)
    .map((variable) => varied(card, variable));
  form.reset();
  form.closest("section").hidden = rows.length === 0;
  $("varied").replaceChildren(...rows.map(({ node }) => node));
  form.kind.onchange = () => {
    for (const part of form.querySelectorAll("[data-kind]")) {
      part.hidden = part.dataset.kind !== form.kind.value;
    }
  };
  form.kind.onchange();
  form.onsubmit = (event) => {
    event.preventDefault();
    const post = () => {
      const body = JSON.stringify(study(bench.state.question, rows, form.elements));
      return request(address(["studies"]), { method: "POST", body });
    };
    act("Starting the study…", post, $("study-note"), "It is listed with the jobs.");
  };
  $("study-note").textContent = "";
  return ({ quantities }) => {
    const named = quantities.map((text) => text.split(":")[0]);
    $("goals").replaceChildren(...named.map((name) => new Option(name)));
  };
}

/** A row that says whether an input varies, and how. `rule()` gives that as --vary takes it. */
function varied(card, variable) {
  const { name } = variable;
  const drawn = isField(card.signature, variable);
  const numbers = card.signature.inputs.some((each) => !isField(card.signature, each));
  const [low, high] = trainedRange(card, variable)?.map(shortest) ?? [];
  const box = element("input", { type: "checkbox", checked: drawn ? !numbers : low < high });
  const end = (value, side) =>
    element("input", { type: "number", step: "any", value, ariaLabel: `${side} ${name}` });
  const named = drawn || isChoice(variable);
  const ends = named ? [] : [end(low, "Lowest"), end(high, "Highest")];
  const text = `Vary ${withUnits(variable)}${drawn ? ", as its equation draws it" : ""}`;
  const label = element("label", { className: "tick gap" }, box, text);
  const rule = () => (named ? name : `${name}=${ends[0].value}:${ends[1].value}`);
  return { name, box, rule, node: element("div", { className: "pair" }, label, ...ends) };
}

function study(question, rows, form) {
  const { card, inputs, steps, tolerance, fallback, quantities } = question;
  const ticked = rows.filter(({ box }) => box.checked);
  if (ticked.length === 0) throw new Error("Tick an input to vary.");
  const held = [...inputs].filter(([name]) => !ticked.some((row) => row.name === name));
  const listed = ({ value }) => value.split(";").filter((text) => text.trim());
  const kind = form.kind.value;
  const particular = {
    uncertainty: () => ({ limit: listed(form.limit) }),
    optimise: () => ({ [form.sense.value]: form.goal.value, subject_to: listed(form.subject_to) }),
    infer: () => ({
      quantity: [],
      observed: columns(form.observed.value),
      noise: listed(form.noise),
    }),
  };
  return {
    ...{ model: card.name, version: card.pinned, kind, steps, tolerance, fallback },
    n: form.n.valueAsNumber || undefined,
    vary: ticked.map(({ rule }) => rule()),
    base: Object.fromEntries(held.map(([name, array]) => [name, plain(card, name, array)])),
    quantity: quantities,
    ...particular[kind]?.(),
  };
}

/** A table with a row of names, as typed or as pasted from a spreadsheet. */
function columns(text) {
  const lines = text.trim().split("\n");
  const [names, ...rows] = lines.map((line) => line.trim().split(/\s*[,\s]\s*/));
  const whole = (row) => row.length === names.length && row.every((x) => x && isFinite(x));
  const wrong = rows.findIndex((row) => !whole(row));
  if (wrong >= 0)
    throw new Error(`Line ${wrong + 2} of the readings needs ${names.length} numbers.`);
  return Object.fromEntries(names.map((name, i) => [name, rows.map((row) => Number(row[i]))]));
}
