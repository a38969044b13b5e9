// A question is everything that an answer depends on. It is never changed, only replaced:
//   card, inputs      the model, and a Map of its arrays
//   origin            {seed} or {file, sample, samples}, with the `inputs` as they were loaded
//   sketches          what was drawn, by name, where the input is that less its mean
//   framed            the arrays as they were last loaded or typed, which set their plots' scales
//   steps, tolerance, fallback, quantities    the options of `predict`
//   rival             the card of a model to compare with, or null
//   draft             true for one of the many changes in a drag

import { isDefaultGrid, sizeOf } from "./fields.js";
import { shortest } from "./format.js";
import { fixedInputs, isPoints, isScalar, schedules, sizeAlong } from "./signature.js";

export const scalar = (value) => ({ shape: [], data: Float64Array.of(value) });

/** An array as a number, or as lists within lists. */
export function nested({ shape, data }) {
  if (shape.length === 0) return shortest(data[0]);
  const [rest, stride] = [shape.slice(1), data.length / shape[0]];
  const part = (_, i) => nested({ shape: rest, data: data.subarray(i * stride, (i + 1) * stride) });
  return Array.from({ length: shape[0] }, part);
}

/** An input as JSON has it. */
export function plain({ signature }, name, array) {
  const { choices } = signature.inputs.find((variable) => variable.name === name);
  return choices.length ? choices[array.data[0]] : nested(array);
}

/** The query of a prediction, with the server's defaults left out. */
export function queryOf({ card, steps, tolerance, fallback, quantities }) {
  return {
    version: card.pinned,
    steps,
    tolerance,
    fallback: fallback === "solver" ? undefined : fallback,
    quantity: quantities.length ? quantities : undefined,
    fields: quantities.length ? true : undefined,
  };
}

/** The names of the inputs that are no longer as they were loaded. */
export const edited = ({ inputs, origin }) =>
  [...inputs.keys()].filter((name) => inputs.get(name) !== origin.inputs.get(name));

/** The inputs with every default written out, but for query points, which are best left out. */
export function completed(signature, given) {
  const inputs = new Map(given);
  for (const variable of signature.inputs) {
    const array = given.get(variable.name);
    if (isPoints(variable)) {
      if (array && isDefaultGrid(variable, array)) inputs.delete(variable.name);
    } else if (!array) {
      const shape = variable.axes.map((axis) => sizeAlong(signature, given, axis));
      const data = new Float64Array(sizeOf(shape)).fill(variable.default);
      inputs.set(variable.name, { shape, data });
    }
  }
  return inputs;
}

/** The inputs with the values that the rival was trained for, where it cannot take others. */
export function evenHanded({ card, rival, inputs }) {
  const differing = [...fixedInputs(card, rival)].filter(
    ([name, value]) => inputs.get(name).data[0] !== value,
  );
  if (differing.length === 0) return inputs;
  return new Map([...inputs, ...differing.map(([name, value]) => [name, scalar(value)])]);
}

/** The inputs with each schedule cut to `steps`, or holding its last value until then. */
export function lasting(signature, inputs, steps) {
  const resized = schedules(signature).map((name) => {
    const array = inputs.get(name);
    const [had, ...rest] = array.shape;
    if (had === steps) return [name, array];
    const frame = sizeOf(rest);
    const at = (_, i) => array.data[Math.min(Math.floor(i / frame), had - 1) * frame + (i % frame)];
    const data = array.data.constructor.from({ length: steps * frame }, at);
    return [name, { ...array, shape: [steps, ...rest], data }];
  });
  return new Map([...inputs, ...resized]);
}

/** The number of frames, which a schedule's length sets if there is one. */
export function stepsOf({ card, inputs, steps }) {
  const [schedule] = schedules(card.signature);
  return schedule === undefined ? steps : inputs.get(schedule).shape[0];
}

export const scalarsOf = ({ card, inputs }) =>
  new Map(card.signature.inputs.filter(isScalar).map((v) => [v.name, inputs.get(v.name).data[0]]));

/** For a file: the numbers that it lacks take the values that they have on the page. */
export const defaultsOf = (question) =>
  [...scalarsOf(question)].map(([name, x]) => `${name}:${plain(question.card, name, scalar(x))}`);
