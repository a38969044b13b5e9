// The server's routes. A failure becomes an Error whose message is fit to show.

import { askForKey, authorisation, storedKey } from "./key.js";
import * as npz from "./npz.js";

const NPZ = "application/x-npz";
const RETRIES = 3;

/** The address of /v1/...parts, relative to the page so that a proxy may add a prefix. */
export function address(parts, query = {}) {
  const url = new URL(["v1", ...parts.map(encodeURIComponent)].join("/"), document.baseURI);
  for (const [name, value] of Object.entries(query)) {
    if (value !== undefined) url.searchParams.set(name, value);
  }
  return url.href;
}

export async function request(url, options = {}) {
  for (let busy = 0; ;) {
    const key = storedKey();
    const headers = { ...options.headers, ...authorisation() };
    const response = await fetch(url, { ...options, headers }).catch((error) => {
      if (error.name === "AbortError") throw error;
      throw new Error("The server does not answer. Is fieldcast serve still running?");
    });
    if (response.ok) return response;
    if (response.status === 401 && (storedKey() !== key || (await askForKey()))) continue;
    if (response.status !== 503 || ++busy > RETRIES) throw await failure(response);
    const seconds = Number(response.headers.get("Retry-After")) || 1;
    await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
  }
}

export const json = async (url, options) => (await request(url, options)).json();

export async function cards() {
  const { models, failed } = await json(address(["models"]));
  const read = ({ name }) => json(address(["models", name]));
  return { cards: await Promise.all(models.map(read)), failed };
}

export async function example(model, seed) {
  const url = address(["models", model, "example"], { seed });
  const response = await request(url, { headers: { Accept: NPZ } });
  return npz.decode(await response.arrayBuffer());
}

/** One sample of a file, as the server reads it, and how many samples the file holds. */
export async function readFile(model, file, query) {
  const url = address(["models", model, "inputs"], query);
  const headers = { Accept: NPZ, "Content-Type": "application/octet-stream" };
  const response = await request(url, { method: "POST", body: file, headers });
  const samples = Number(response.headers.get("Fieldcast-Samples"));
  return { inputs: npz.decode(await response.arrayBuffer()), samples };
}

/** `action` is "predict" or "solve". */
export async function answer(model, action, inputs, query, signal) {
  const url = address(["models", model, action], query);
  const options = { method: "POST", body: npz.encode(inputs), headers: { Accept: NPZ }, signal };
  const response = await request(url, options);
  const arrays = npz.decode(await response.arrayBuffer());
  return {
    arrays,
    source: arrays.get("source").data[0],
    bound: arrays.get("error_bound")?.data[0] ?? NaN,
    reason: arrays.get("reason")?.data[0] ?? "",
    milliseconds: Number(response.headers.get("Server-Timing")?.match(/dur=([\d.]+)/)[1]),
  };
}

async function failure(response) {
  const problem = await response.json().catch(() => ({}));
  const message = problem.detail ?? `The server answered with status ${response.status}.`;
  return Object.assign(new Error(message), { refused: problem.type === "urn:fieldcast:refused" });
}
