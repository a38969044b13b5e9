// The server's routes. A failure becomes an Error whose message is fit to show.

import { askForKey, authorisation, storedKey } from "./key.js";
import * as npz from "./npz.js";

const NPZ = "application/x-npz";
const FILE = { "Content-Type": "application/octet-stream" };
const RETRIES = 3;

/** The address of /v1/...parts, relative to the page so that a proxy may add a prefix. */
export function address(parts, query = {}) {
  const url = new URL(["v1", ...parts.map(encodeURIComponent)].join("/"), document.baseURI);
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values ?? []].flat()) url.searchParams.append(name, value);
  }
  return url.href;
}

/** `onBusy` is called whenever the server asks for patience. */
export async function request(url, { onBusy, ...options } = {}) {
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
    onBusy?.();
    const seconds = Number(response.headers.get("Retry-After")) || 1;
    await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
  }
}

export const json = async (url, options) => (await request(url, options)).json();

/** A card that is `pinned` to a version is answered by that one; any other, by the current one. */
export async function card(name, pinned) {
  return { ...(await json(address(["models", name], { version: pinned }))), pinned };
}

export async function example({ name, pinned }, seed) {
  const url = address(["models", name, "example"], { seed, version: pinned });
  const response = await request(url, { headers: { Accept: NPZ } });
  return npz.decode(await response.arrayBuffer());
}

/** One sample of a file, as the server reads it, and how many samples the file holds. */
export async function readFile({ name, pinned }, file, query) {
  const url = address(["models", name, "inputs"], { ...query, version: pinned });
  const headers = { Accept: NPZ, ...FILE };
  const response = await request(url, { method: "POST", body: file, headers });
  const samples = Number(response.headers.get("Fieldcast-Samples"));
  return { inputs: npz.decode(await response.arrayBuffer()), samples };
}

/** The inputs for a plate with these holes. */
export async function withHoles({ name, pinned }, holes) {
  const hole = holes.map(({ x, y, major, minor, angle }) => [x, y, major, minor, angle].join());
  const url = address(["models", name, "mesh"], { hole, version: pinned });
  return npz.decode(await (await request(url, { headers: { Accept: NPZ } })).arrayBuffer());
}

export const submitJob = (file, query) =>
  request(address(["jobs"], { ...query, filename: file.name }), {
    method: "POST",
    body: file,
    headers: FILE,
  });

/** `action` is "predict" or "solve". */
export async function answer({ name }, action, inputs, query, options) {
  const url = address(["models", name, action], query);
  const post = { method: "POST", body: npz.encode(inputs), headers: { Accept: NPZ } };
  const response = await request(url, { ...post, ...options });
  const arrays = npz.decode(await response.arrayBuffer());
  return {
    arrays,
    source: arrays.get("source").data[0],
    bound: arrays.get("error_bound")?.data[0] ?? NaN,
    reason: arrays.get("reason")?.data[0] ?? "",
    version: response.headers.get("Fieldcast-Version"),
    milliseconds: Number(response.headers.get("Server-Timing")?.match(/dur=([\d.]+)/)[1]),
  };
}

async function failure(response) {
  const problem = await response.json().catch(() => ({}));
  const message = problem.detail ?? `The server answered with status ${response.status}.`;
  return Object.assign(new Error(message), {
    status: response.status,
    refused: problem.type === "urn:fieldcast:refused",
  });
}
