// Questions about a model's signature. Nothing in the page knows a model or an equation by name.

export const axisOf = (signature, name) => signature.axes.find((axis) => axis.name === name);

/** The size of an axis in these inputs, or its usual one if none of them lies along it. */
export function sizeAlong(signature, inputs, axis) {
  const holder = signature.inputs.find((v) => inputs.has(v.name) && v.axes.includes(axis));
  return holder
    ? inputs.get(holder.name).shape[holder.axes.indexOf(axis)]
    : axisOf(signature, axis).size;
}

export const spaceOf = (signature) => signature.axes.filter((axis) => axis.kind === "space");

export const isScalar = (variable) => variable.axes.length === 0;

/** Whether it is one of some words, which the page holds as a place among them. */
export const isChoice = (variable) => variable.choices.length > 0;

export const isPoints = (variable) => variable.domain.length > 0;

/** Whether a variable says where or when the data lies: points, cells, positions or times. */
export const isGeometry = (variable) => Boolean(variable.locates || variable.indexes);

/** Whether a variable lies over space, query points or a set, and is more than a list of numbers. */
export const isField = (signature, { axes }) =>
  axes.some((name) => !["steps", "component"].includes(axisOf(signature, name).kind));

/** Whether the model is of a log or a sensor network, whose past rows have their own times. */
export const isSeries = (signature) => Boolean(signature.rollout?.times);

/** For a series, the input that holds the past of an output or of a schedule. */
export function pastOf(signature, { name }) {
  if (!isSeries(signature)) return undefined;
  const [past] = signature.rollout.state.find(([, output]) => output === name) ?? [
    `${name}_history`,
  ];
  return signature.inputs.find((variable) => variable.name === past);
}

/** The inputs that can be set by hand, which a series' record of its past is not. */
export function settable(signature) {
  const times = signature.inputs.find(({ name }) => name === signature.rollout?.times);
  const recorded = ({ axes }) => times && axes[0] === times.locates;
  return signature.inputs.filter((v) => !isPoints(v) && !isGeometry(v) && !recorded(v));
}

/** Those that have a plot of their own. The lengths of the steps show in the other plots. */
export const plotted = (signature) =>
  settable(signature).filter((v) => !isScalar(v) && v.name !== signature.rollout?.durations);

/** The inputs that can be drawn on, which those on a mesh cannot. */
export const sketchable = (signature) =>
  plotted(signature).filter(({ axes }) => axes.every((a) => axisOf(signature, a).kind !== "set"));

export const stepsAxis = (signature) => signature.axes.find((axis) => axis.kind === "steps");

/** The names of the inputs that have a value for each step. */
export const schedules = (signature) => signature.rollout?.forcing ?? [];

/** Null if the record lacks it, even for a name such as `constructor` that every object has. */
export const entryOf = (record, name) =>
  record && Object.hasOwn(record, name) ? record[name] : null;

export const trainedRange = (card, { name }) => entryOf(card.ranges, name);

/** Where `size` nodes lie on a space axis. */
export function nodes({ start, stop, convention, positions }, size) {
  if (positions) return positions;
  const offset = convention === "centres" ? 0.5 : 0;
  const cells = convention === "endpoints" ? Math.max(size - 1, 1) : size;
  return Array.from({ length: size }, (_, i) => start + ((stop - start) * (i + offset)) / cells);
}

/** A user's own model, or else the easiest to play with: a plane that does not step in time. */
export function plainest(models) {
  const appeal = ({ equation, signature }) =>
    (equation ? 0 : 4) + (spaceOf(signature).length === 2 ? 2 : 0) + (signature.rollout ? 0 : 1);
  return models.reduce((best, model) => (appeal(model) > appeal(best) ? model : best));
}

const takes = (model, name) => model.signature.inputs.some((variable) => variable.name === name);

/**
 * The inputs of `model` that `rival` does not take, with the values that it was trained for, or
 * null where one is not known. An equation's own value of an input is that input's default.
 */
export function fixedInputs(model, rival) {
  const lacking = rival ? model.signature.inputs.filter(({ name }) => !takes(rival, name)) : [];
  const value = (variable) =>
    entryOf(rival.data.constants, variable.name) ?? (rival.equation && variable.default);
  return new Map(lacking.map((v) => [v.name, isScalar(v) ? value(v) : null]));
}

/** Whether `other` answers the same question as `model`, from the inputs that `model` takes. */
export function comparable(model, other) {
  const describe = ({ signature }, variables) =>
    variables.map(({ name, axes, domain, units, choices }) => {
      const layout = axes.map((axis) => {
        const { kind, size, start, stop, convention, positions } = axisOf(signature, axis);
        return kind === "component" ? size : [kind, start, stop, convention, positions];
      });
      return JSON.stringify([name, units, layout, domain, choices]);
    });
  const given = describe(model, model.signature.inputs);
  const needed = other.signature.inputs.filter((variable) => variable.default === null);
  const answers = (each) => describe(each, each.signature.outputs).join();
  return (
    other.name !== model.name &&
    other.equation === model.equation &&
    agree(model.settings, other.settings) &&
    agree(model.data.constants, other.data.constants) &&
    other.signature.rollout?.interval === model.signature.rollout?.interval &&
    answers(other) === answers(model) &&
    describe(other, needed).every((variable) => given.includes(variable)) &&
    ![...fixedInputs(model, other).values()].includes(null)
  );
}

/** Whether the numbers that both state are the same. Grids and ranges are not the physics. */
const agree = (ours, theirs) =>
  Object.entries(ours ?? {}).every(([name, value]) => {
    const stated = [value, entryOf(theirs, name)].every((each) => typeof each === "number");
    return !stated || name.endsWith("grid") || value === theirs[name];
  });
