// Batch jobs: submit a file, watch it, cancel it, fetch its result.

import { address, json, request } from "./api.js";
import { $, button, element, fileLayout, onFile, save, saveBlob } from "./dom.js";
import { count } from "./format.js";
import { storedKey } from "./key.js";

const POLL_MS = 700;
const LISTED = 8;
const HINT = "The model predicts every sample of a file in the background. The result is HDF5.";
const rows = new Map();
let timer = null;

const active = (job) => job.status === "queued" || job.status === "running";

/** `current()` gives the experiment whose model and options a new job takes. */
export function watchJobs(current) {
  onFile($("submit"), $("job-file"), (file) => {
    const { card, query } = current();
    const url = address(["jobs"], { model: card.name, ...query, ...fileLayout() });
    const headers = { "Content-Type": "application/octet-stream" };
    act(`Uploading ${file.name}…`, () => request(url, { method: "POST", body: file, headers }));
  });
  act(HINT, () => {});
}

async function act(doing, action) {
  note(doing);
  try {
    await action();
    note(HINT);
  } catch (error) {
    note(error.message, true);
  }
  await refresh();
}

function note(text, failed = false) {
  $("job-note").textContent = text;
  $("job-note").classList.toggle("failure", failed);
}

async function refresh() {
  let again = true;
  try {
    const { jobs } = await json(address(["jobs"], { limit: LISTED }));
    show(jobs);
    again = jobs.some(active);
  } catch (error) {
    note(error.message, true);
    again = [...rows.values()].some(({ job }) => active(job));
  }
  clearTimeout(timer);
  if (again) timer = setTimeout(refresh, POLL_MS);
}

/** Rows are updated in place, so that a button keeps the keyboard's focus while a job runs. */
function show(jobs) {
  for (const [id, row] of rows) {
    if (jobs.some((job) => job.id === id && job.status === row.job.status)) continue;
    row.node.remove();
    rows.delete(id);
  }
  jobs.forEach((job, place) => {
    if (!rows.has(job.id)) {
      rows.set(job.id, createRow(job));
      $("jobs").insertBefore(rows.get(job.id).node, $("jobs").children[place] ?? null);
    }
    const { bar, counts } = rows.get(job.id);
    if (job.done) bar.value = job.progress; // Until then the bar shows only that work goes on.
    counts.textContent = [
      `${count(job.done)} of ${count(job.total)} samples`,
      job.solved && `${count(job.solved)} by the solver`,
      job.refused && `${count(job.refused)} refused`,
    ]
      .filter(Boolean)
      .join(", ");
  });
}

function createRow(job) {
  const bar = element("progress", { max: 1, hidden: !active(job), ariaLabel: "Progress" });
  const counts = element("span", { className: "note gap" });
  const end = () => request(address(["jobs", job.id]), { method: "DELETE" });
  const node = element(
    "li",
    {},
    element("strong", { title: job.id }, job.model),
    element("span", { className: `badge ${job.status}` }, job.status),
    counts,
    job.status === "succeeded" &&
      button("Download", () => act("Downloading…", () => download(job))),
    active(job)
      ? button("Cancel", () => act("Cancelling…", end))
      : button("Remove", () => confirm("Delete this job and its result?") && act("Removing…", end)),
    bar,
    job.error && element("p", { className: "failure" }, job.error),
  );
  return { job, node, bar, counts };
}

async function download({ id, model }) {
  const url = address(["jobs", id, "result"]);
  const filename = `${model}-${id.slice(0, 8)}.h5`;
  // A link goes straight to disk, but cannot carry the key.
  if (storedKey()) saveBlob(await (await request(url)).blob(), filename);
  else save(url, filename);
}
