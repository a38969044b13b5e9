// Numbers as people read them.

export const NONE = "–";

export function number(value, digits = 3) {
  if (!Number.isFinite(value)) return NONE;
  const rounded = Number(value.toPrecision(digits));
  const size = Math.abs(rounded);
  return size && (size < 1e-3 || size >= 1e6) ? rounded.toExponential() : String(rounded);
}

const PERCENT = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 });

export function percent(share) {
  if (!Number.isFinite(share)) return NONE;
  return share >= 1e5 ? "unbounded" : PERCENT.format(share);
}

export const duration = (ms) =>
  ms < 1000 ? `${number(ms, 2)}\u00a0ms` : `${number(ms / 1000, 2)}\u00a0s`;

export const count = (value) => value.toLocaleString("en");

export const withUnits = ({ name, units }) => (units ? `${name} (${units})` : name);

/** The shortest decimal that names this float32. */
export function shortest(value) {
  const short = Number(value.toPrecision(7));
  return Math.fround(short) === value ? short : Number(value.toPrecision(9));
}
