// The current request as code. `brief` shortens long arrays for display; a copy holds them whole.

import { address } from "./api.js";
import { count, shortest } from "./format.js";
import { storedKey } from "./key.js";

const shellWord = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

/** A JSON string is also a Python one. */
const quoted = JSON.stringify;

function literal({ shape, data }, brief) {
  if (brief && data.length > 8) return `[… ${count(data.length)} numbers …]`;
  const nest = (axis, start, size) => {
    if (axis === shape.length) return shortest(data[start]);
    const stride = size / shape[axis];
    return Array.from({ length: shape[axis] }, (_, i) =>
      nest(axis + 1, start + i * stride, stride),
    );
  };
  return JSON.stringify(nest(0, 0, data.length));
}

export function curl({ card, inputs, origin, query }, brief) {
  const command = `curl -sS${storedKey() ? ' -H "Authorization: Bearer $FIELDCAST_API_KEY"' : ""}`;
  const url = (action, options) => shellWord(address(["models", card.name, action], options));
  const post = `${command} ${url("predict", query)} \\\n  -H 'Content-Type: application/json' --data-binary @-`;
  if (origin.seed !== undefined && origin.edited.size === 0) {
    return `${command} ${url("example", { seed: origin.seed })} |\n${post}\n`;
  }
  const members = [...inputs].map(([name, array]) => `${quoted(name)}: ${literal(array, brief)}`);
  return `${post} <<'JSON'\n{"inputs": {${members.join(", ")}}}\nJSON\n`;
}

export function python({ card, inputs, origin, query }, brief) {
  const drawn = origin.seed !== undefined;
  const given = [...inputs].filter(([name]) => !drawn || origin.edited.has(name));
  const options = Object.entries(query).filter(([, value]) => value !== undefined);
  const call = ["inputs", ...options.map(([name, value]) => `${name}=${quoted(value)}`)].join(", ");
  const server = new URL(".", document.baseURI).href.replace(/\/$/, "");
  return [
    "from fieldcast_client import Client",
    "",
    `client = Client(${quoted(server)})${storedKey() ? "  # reads FIELDCAST_API_KEY" : ""}`,
    `model = client.model(${quoted(card.name)})`,
    drawn ? `inputs = model.example(seed=${origin.seed})` : "inputs = {}",
    ...given.map(([name, array]) => `inputs[${quoted(name)}] = ${literal(array, brief)}`),
    `prediction = model.predict(${call})`,
    "print(prediction, prediction.error_bound)\n",
  ].join("\n");
}
