// A question as code. `brief` shortens long arrays for display; a copy holds them whole.

import { address } from "./api.js";
import { count } from "./format.js";
import { storedKey } from "./key.js";
import { edited, plain, queryOf } from "./question.js";

const shellWord = (text) => `'${text.replaceAll("'", `'\\''`)}'`;

/** A JSON string is also a Python one. */
const quoted = JSON.stringify;

/** As JSON, in which a gap is null. */
function literal(card, [name, array], brief) {
  const { length } = array.data;
  return brief && length > 8 ? `[… ${count(length)} numbers …]` : quoted(plain(card, name, array));
}

const inPython = (text) => (text === "null" ? 'float("nan")' : text);

export function curl(question, brief) {
  const { card, inputs, origin } = question;
  const command = `curl -sS${storedKey() ? ' -H "Authorization: Bearer $FIELDCAST_API_KEY"' : ""}`;
  const url = (action, options) => shellWord(address(["models", card.name, action], options));
  const json = "-H 'Content-Type: application/json' --data-binary @-";
  const post = `${command} ${url("predict", queryOf(question))} \\\n  ${json}`;
  if (origin.seed !== undefined && edited(question).length === 0) {
    return `${command} ${url("example", { seed: origin.seed, version: card.pinned })} |\n${post}\n`;
  }
  const members = [...inputs].map((input) => `${quoted(input[0])}: ${literal(card, input, brief)}`);
  return `${post} <<'JSON'\n{"inputs": {${members.join(", ")}}}\nJSON\n`;
}

export function python(question, brief) {
  const { card, inputs, origin } = question;
  const drawn = origin.seed !== undefined;
  const given = [...inputs].filter(([name]) => !drawn || edited(question).includes(name));
  const values = (input) => literal(card, input, brief).replace(/^".*|null/g, inPython);
  const { version, ...query } = queryOf(question);
  const keywords = (options) =>
    Object.entries(options)
      .filter(([, value]) => value !== undefined)
      .map(([name, value]) => `, ${name}=${value === true ? "True" : quoted(value)}`)
      .join("");
  const server = new URL(".", document.baseURI).href.replace(/\/$/, "");
  return [
    "from fieldcast_client import Client",
    "",
    `client = Client(${quoted(server)})${storedKey() ? "  # reads FIELDCAST_API_KEY" : ""}`,
    `model = client.model(${quoted(card.name)}${keywords({ version })})`,
    drawn ? `inputs = model.example(seed=${origin.seed})` : "inputs = {}",
    ...given.map((input) => `inputs[${quoted(input[0])}] = ${values(input)}`),
    `prediction = model.predict(inputs${keywords(query)})`,
    "print(prediction, prediction.error_bound)\n",
  ].join("\n");
}
