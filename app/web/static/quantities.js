// Quantities, which a question holds as the server's NAME:EXPR, and the controls that add them.

import { $, button, element } from "./dom.js";
import { resolved } from "./format.js";
import { axisOf, isField, spaceOf } from "./signature.js";

const KINDS = ["max", "min", "mean", "rms", "integral"];

/** {variable, output, place}, for text that the server has accepted. Only a probe has a place. */
export function parseQuantity(signature, text) {
  const [, name, expression] = text.match(/^\s*(\w+)\s*:(.*)$/s);
  const [, kind, inner = expression] = expression.trim().match(/^(\w+)\s*\((.*)\)$/s) ?? [];
  const [target, ...terms] = inner.split(",").map((part) => part.trim());
  const output = signature.outputs.find((variable) => variable.name === target);
  const axes = output.axes.filter((axis) => !isField(signature, { axes: [axis] }));
  const parts = [output, ...(kind === "integral" ? spaceOf(signature) : [])].map((v) => v.units);
  const units = parts.every(Boolean) ? parts.join(" ") : "";
  const coordinates = terms.map((term) => term.split("=")).map(([a, x]) => [a.trim(), Number(x)]);
  const place = kind === "at" ? new Map(coordinates) : null;
  return { variable: { name, axes, units, description: expression.trim() }, output, place };
}

function add(bench, stem, expression) {
  const { card, quantities } = bench.state.question;
  if (quantities.some((text) => text.endsWith(`:${expression}`))) return;
  const { axes, inputs, outputs } = card.signature;
  const taken = [...axes, ...inputs, ...outputs].map(({ name }) => name);
  taken.push(...quantities.map((text) => text.split(":")[0]));
  let serial = 1;
  while (taken.includes(stem + serial)) serial++;
  bench.ask({ quantities: [...quantities, `${stem}${serial}:${expression}`] });
}

/** Whether a click on this output can be a probe. */
export const canProbe = (signature, { axes }) =>
  axes.some((name) => axisOf(signature, name)?.kind === "space");

/** Probe `output` at `place`, a coordinate for each space axis by its name. */
export function addProbe(bench, output, place) {
  const terms = spaceOf(bench.card.signature).map(({ name, start, stop }) => {
    const rounded = Number(resolved(place.get(name), (stop - start) / 1000));
    return `${name}=${Math.max(start, Math.min(stop, rounded))}`;
  });
  add(bench, "probe", `at(${output.name},${terms.join(",")})`);
}

/** Set up the controls, and give the function that shows a question's quantities in them. */
export function quantityControls(bench) {
  const { signature } = bench.card;
  const offered = signature.outputs.flatMap((output) => {
    if (!isField(signature, output)) return [["value", output.name]];
    const kinds = KINDS.filter((kind) => kind !== "integral" || canProbe(signature, output));
    return kinds.map((kind) => [kind, `${kind}(${output.name})`]);
  });
  $("quantity").replaceChildren(...offered.map(([, expression]) => new Option(expression)));
  $("add-quantity").onclick = () => add(bench, ...offered[$("quantity").selectedIndex]);
  $("probe-note").hidden = !signature.outputs.some((output) => canProbe(signature, output));
  let shown = null;
  return ({ quantities }) => {
    if (shown === quantities) return;
    shown = quantities;
    const row = (text) => {
      const remove = button("×", () => bench.ask({ quantities: shown.filter((q) => q !== text) }));
      remove.ariaLabel = `Remove ${text}`;
      return element("li", { className: "pair" }, element("span", {}, text), remove);
    };
    $("quantities").replaceChildren(...quantities.map(row));
  };
}
