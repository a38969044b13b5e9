// Questions about a model's signature. Nothing in the page knows a model or an equation by name.

export const axisOf = (signature, name) => signature.axes.find((axis) => axis.name === name);

export const isScalar = (variable) => variable.axes.length === 0;

export const isPoints = (variable) => variable.domain.length > 0;

export const stepsAxis = (signature) => signature.axes.find((axis) => axis.kind === "steps");

export const trainedRange = (card, { name }) =>
  Object.hasOwn(card.ranges, name) ? card.ranges[name] : null;

/** Where `size` nodes lie on a space axis. */
export function nodes({ start, stop, convention }, size) {
  const offset = convention === "centres" ? 0.5 : 0;
  const cells = convention === "endpoints" ? Math.max(size - 1, 1) : size;
  return Array.from({ length: size }, (_, i) => start + ((stop - start) * (i + offset)) / cells);
}

/** The model with the most to watch: one that steps in time, and best of all on a plane. */
export function liveliest(cards) {
  const appeal = ({ signature }) => {
    const dimensions = signature.axes.filter((axis) => axis.kind === "space").length;
    return (signature.rollout ? 4 : 0) + (dimensions === 2 ? 2 : Math.min(dimensions, 1));
  };
  return cards.reduce((best, card) => (appeal(card) > appeal(best) ? card : best));
}

/** Whether `other` answers the same question as `card`, from the inputs that `card` takes. */
export function comparable(card, other) {
  const describe = ({ signature }, variables) =>
    variables.map(({ name, axes, domain }) => {
      const layout = axes.map((axis) => {
        const { kind, size, start, stop, convention } = axisOf(signature, axis);
        return kind === "component" ? size : [kind, start, stop, convention];
      });
      return JSON.stringify([name, layout, domain]);
    });
  const given = describe(card, card.signature.inputs);
  const needed = other.signature.inputs.filter((variable) => variable.default === null);
  const answers = (model) => describe(model, model.signature.outputs).join();
  return (
    other !== card &&
    other.equation?.name === card.equation?.name &&
    other.signature.rollout?.interval === card.signature.rollout?.interval &&
    answers(other) === answers(card) &&
    describe(other, needed).every((variable) => given.includes(variable))
  );
}
