// Taking the current request and its answer out of the page.

import { outcome } from "./bench.js";
import { $, element, saveBlob } from "./dom.js";
import { defaultPoints } from "./fields.js";
import { share } from "./link.js";
import * as npz from "./npz.js";
import { isPoints } from "./signature.js";
import { curl, python } from "./snippets.js";

let language = curl;

export function showExport(state, selectors) {
  const { question } = state;
  for (const [id, write] of [
    ["as-curl", curl],
    ["as-python", python],
  ]) {
    $(id).ariaPressed = language === write;
    $(id).onclick = () => {
      language = write;
      showExport(state, selectors);
    };
  }
  $("snippet").textContent = language(question, true);
  $("export-note").textContent = "";
  $("copy").onclick = () => copy(language(question, false), "Copied the code.");
  $("share").onclick = async () => {
    const { href, whole, withArrays } = await share(question, selectors);
    const holds = whole
      ? "which holds your input"
      : "without your input, which is too large for one";
    await copy(href, withArrays ? `Copied a link, ${holds}.` : "Copied a link to this view.");
  };
  const answer = outcome(state);
  $("download").disabled = !answer?.arrays;
  $("download").onclick = () => saveBlob(archive(question, answer), `${question.card.name}.npz`);
}

/** An input that shares its name with a part of the answer is saved as `inputs.NAME`. */
function archive({ card, inputs }, { arrays }) {
  const points = card.signature.inputs.filter(isPoints).map((v) => [v.name, defaultPoints(v)]);
  const apart = ([name, array]) => [arrays.has(name) ? `inputs.${name}` : name, array];
  return npz.encode(new Map([...[...points, ...inputs].map(apart), ...arrays]));
}

async function copy(text, done) {
  // Browsers withhold the clipboard object from a page served over plain HTTP by another machine.
  if (navigator.clipboard) await navigator.clipboard.writeText(text);
  else {
    const focused = document.activeElement;
    const area = element("textarea", { value: text, className: "unseen" });
    $("copy").after(area);
    area.select();
    document.execCommand("copy");
    area.remove();
    focused.focus();
  }
  $("export-note").textContent = done;
}
