// A view as the part of an address after its #, which no browser sends to a server.

import { sizeOf } from "./fields.js";
import { shortest } from "./format.js";
import * as npz from "./npz.js";
import { edited, queryOf, scalar, scalarsOf } from "./question.js";
import { isScalar, schedules, stepsAxis } from "./signature.js";

const MAX_NUMBERS = 2 ** 16;
const FALLBACKS = ["solver", "refuse", "none"];

/** The arrays that the seed does not give. */
function ownArrays(question) {
  const names = question.origin.file ? [...question.inputs.keys()] : edited(question);
  return new Map(
    [...question.inputs].filter(([n, { shape }]) => shape.length && names.includes(n)),
  );
}

/** The address bar's form, which leaves the user's own arrays out of the browser's history. */
export function describe(question, { chosen, normal }) {
  const { card, origin, rival } = question;
  const { fields, ...query } = queryOf(question);
  const named = {
    model: card.name,
    seed: origin.seed || undefined,
    ...query,
    compare: rival?.name,
  };
  if (named.steps === stepsAxis(card.signature)?.size) delete named.steps;
  const set = [...scalarsOf(question)].filter(([n]) => origin.file || edited(question).includes(n));
  return new URLSearchParams([
    ...Object.entries({ ...named, across: normal }).flatMap(([name, values]) =>
      [values ?? []].flat().map((value) => [name, value]),
    ),
    ...set.map(([name, value]) => [`set.${name}`, shortest(value)]),
    ...[...chosen].map(([name, place]) => [`at.${name}`, place]),
    ...(ownArrays(question).size ? [["arrays", ""]] : []),
  ]);
}

/** A link to share, with the sketched or uploaded arrays unless they are too large for one. */
export async function share(question, selectors) {
  const link = describe(question, selectors);
  const arrays = ownArrays(question);
  const numbers = [...arrays.values()].reduce((sum, { data }) => sum + data.length, 0);
  if (numbers && numbers <= MAX_NUMBERS) {
    const bytes = new Uint8Array(await npz.encode(arrays).arrayBuffer());
    link.set("arrays", btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")));
  }
  const href = new URL(`#${link}`, location).href;
  return { href, whole: numbers <= MAX_NUMBERS, withArrays: numbers > 0 };
}

/** What a link says, as far as it fits the model. The server checks the values. */
export function read(link, { signature, tolerance }) {
  const numberAt = (key) => {
    const value = Number(link.get(key) || NaN);
    if (link.has(key) && !Number.isFinite(value))
      throw new Error(`The link's ${key} is not a number.`);
    return link.has(key) ? value : undefined;
  };
  const under = (prefix) =>
    [...link.keys()]
      .filter((k) => k.startsWith(prefix))
      .map((k) => [k.slice(prefix.length), numberAt(k)]);
  const taken = ([name]) => signature.inputs.some((v) => v.name === name && isScalar(v));
  const set = under("set.")
    .filter(taken)
    .map(([name, value]) => [name, scalar(value)]);
  const free = stepsAxis(signature) && schedules(signature).length === 0;
  return {
    seed: numberAt("seed") ?? 0,
    inputs: new Map([...set, ...arraysIn(link.get("arrays"), signature)]),
    incomplete: link.get("arrays") === "",
    rival: link.get("compare"),
    normal: link.get("across"),
    places: under("at.").map(([name, place]) => [name, Math.max(0, Math.round(place))]),
    options: {
      steps: free ? (numberAt("steps") ?? stepsAxis(signature).size) : undefined,
      tolerance: tolerance === null ? undefined : numberAt("tolerance"),
      fallback: FALLBACKS.find((each) => each === link.get("fallback")) ?? "solver",
      quantities: link.getAll("quantity"),
    },
  };
}

function arraysIn(text, signature) {
  if (!text) return [];
  const fits = ([name, { shape, data }]) =>
    signature.inputs.some((v) => v.name === name && v.axes.length === shape.length) &&
    data.length === sizeOf(shape);
  const message = "The arrays in this link are cut short, or are not this model's.";
  let arrays;
  try {
    arrays = [...npz.decode(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer)];
  } catch (cause) {
    throw new Error(message, { cause });
  }
  if (!arrays.every(fits)) throw new Error(message);
  return arrays;
}
