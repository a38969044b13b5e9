// Arrays with labelled axes, and the arithmetic that plots need.
// A field is {variable, data, axes}, and an axis is {name, kind, size, stride, nodes}.

import { axisOf, isPoints, nodes } from "./signature.js";

/** Label `array`. Values at the default query points lie on a grid, and are treated as one. */
export function labelled(signature, variable, array, inputs) {
  const query = signature.inputs.find(isPoints);
  const axes = variable.axes.flatMap((name, i) => {
    const axis = { ...axisOf(signature, name), size: array.shape[i] };
    if (axis.kind !== "points" || !query) return [axis];
    const points = inputs.get(query.name);
    return points ? [{ ...axis, points, domain: query.domain }] : query.domain;
  });
  let stride = array.data.length;
  const placed = axes.map((axis) => {
    stride /= axis.size;
    return { ...axis, stride, nodes: positions(axis, signature) };
  });
  return { variable, data: array.data, axes: placed };
}

function positions(axis, signature) {
  if (axis.kind === "space") return nodes(axis, axis.size);
  const place = (_, i) =>
    axis.kind === "steps" ? (i + 1) * (signature.rollout?.interval ?? 1) : i;
  return Array.from({ length: axis.size }, place);
}

/** Whether posted query points are the very grid that the model answers on without them. */
export function isDefaultGrid({ domain }, { shape, data }) {
  let stride = domain.reduce((product, axis) => product * axis.size, 1);
  if (shape[0] !== stride) return false;
  return domain.every((axis, column) => {
    const along = nodes(axis, axis.size);
    const slack = 1e-6 * (axis.stop - axis.start);
    stride /= axis.size;
    for (let i = 0; i < shape[0]; i++) {
      const node = along[Math.floor(i / stride) % axis.size];
      if (Math.abs(data[i * domain.length + column] - node) > slack) return false;
    }
    return true;
  });
}

/** The one or two axes along which a field is drawn. A volume is sliced across `normal`. */
export function drawnAxes({ axes }, normal) {
  const space = axes.filter((axis) => axis.kind === "space" || axis.kind === "points");
  if (space.length > 2) return space.filter((axis) => axis.name !== normal).slice(0, 2);
  return space.length ? space : axes.slice(-1);
}

/** Where in `data` the slice along `drawn` starts. `index(axis)` places it on the other axes. */
export const sliceStart = ({ axes }, drawn, index) =>
  axes.reduce((sum, axis) => sum + (drawn.includes(axis) ? 0 : index(axis) * axis.stride), 0);

export const line = ({ data }, axis, start) =>
  Float32Array.from(axis.nodes, (_, i) => data[start + i * axis.stride]);

/** The lowest and highest value, over the chosen component of each axis that is not drawn. */
export function extent(field, drawn, index) {
  const pinned = field.axes.filter((axis) => axis.kind === "component" && !drawn.includes(axis));
  const free = field.axes.filter((axis) => !pinned.includes(axis));
  let [low, high] = [Infinity, -Infinity];
  const visit = (depth, start) => {
    const { size, stride } = free[depth];
    for (let i = 0, at = start; i < size; i++, at += stride) {
      if (depth + 1 < free.length) visit(depth + 1, at);
      else if (Number.isFinite(field.data[at])) {
        low = Math.min(low, field.data[at]);
        high = Math.max(high, field.data[at]);
      }
    }
  };
  visit(0, sliceStart(field, free, index));
  return [low, high];
}

const distances = new WeakMap();

/** |a − b|. It is kept while `a` lives, so that a playing rollout does not compute it again. */
export function distance(a, b) {
  if (!distances.has(a.data)) distances.set(a.data, new WeakMap());
  const known = distances.get(a.data);
  if (!known.has(b.data))
    known.set(
      b.data,
      a.data.map((value, i) => Math.abs(value - b.data[i])),
    );
  return { ...a, data: known.get(b.data) };
}

/** ‖predicted − truth‖ / ‖truth‖ of the worst output, as `fieldcast evaluate` measures it. */
export function relativeError(outputs, predicted, truth) {
  const errors = outputs.map(({ name }) => {
    const [values, exact] = [predicted.get(name).data, truth.get(name).data];
    let [miss, size] = [0, 0];
    for (let i = 0; i < exact.length; i++) {
      miss += (values[i] - exact[i]) ** 2;
      size += exact[i] ** 2;
    }
    return miss === 0 ? 0 : Math.sqrt(miss / size);
  });
  return Math.max(...errors);
}
