// What a stroke does to a field. Places are shares of the drawn axes, from 0 to 1.

import { sliceStart } from "./fields.js";

/** The field's values if it has only a few, as a map of materials does; otherwise null. */
export function levels(data) {
  const found = new Set();
  for (const value of data) if (found.add(value).size > 4) return null;
  return found.size > 1 ? [...found].sort((a, b) => a - b) : null;
}

const mean = (data) => data.reduce((sum, value) => sum + value, 0) / data.length;

/** `data` with no mean, if `original` has none. A model of such fields would refuse any other. */
export function balanced(data, original) {
  if (Math.abs(mean(original)) >= 1e-4 * mean(original.map(Math.abs))) return data;
  const excess = mean(data);
  return data.map((value) => value - excess);
}

/** A copy of the field's data, with the brush's `value` laid on it at each of `dabs`. */
export function painted(field, index, dabs, { drawn, radius, hard }) {
  const data = field.data.slice();
  // In a volume the brush is a ball around the slice.
  const depth = field.axes.filter((axis) => axis.kind === "space" && !drawn.includes(axis));
  const axes = [...drawn, ...depth];
  const start = sliceStart(field, axes, index);
  for (const { place, value } of dabs) {
    const centre = [...place, ...depth.map((axis) => index(axis) / (axis.size - 1))];
    const near = axes.map((axis, i) => nearNodes(axis, centre[i], radius));
    const visit = (level, at, squared) => {
      if (level < axes.length) {
        for (const [offset, gap] of near[level]) visit(level + 1, at + offset, squared + gap ** 2);
      } else if (!hard) data[at] += 0.7 * Math.exp(-squared) * (value - data[at]);
      else if (squared <= 1) data[at] = value;
    };
    visit(0, start, 0);
  }
  return data;
}

/** [offset in the data, distance in radii] of each node that the brush reaches along one axis. */
function nearNodes({ kind, size, stride, convention }, share, radius) {
  const centre = share * (size - 1);
  if (kind !== "space") return [[Math.round(centre) * stride, 0]];
  const gaps = Array.from({ length: size }, (_, i) => {
    const direct = Math.abs(i - centre);
    const gap = convention === "periodic" ? Math.min(direct, size - direct) : direct;
    return [i * stride, gap / Math.max(radius * size, 0.75)];
  });
  return gaps.filter(([, gap]) => gap < 3.5);
}
