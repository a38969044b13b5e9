// Taking the current request and its answer out of the page.

import { $, element, saveBlob } from "./dom.js";
import * as npz from "./npz.js";
import { curl, python } from "./snippets.js";

let language = curl;

export function showExport(bench) {
  for (const [id, write] of [
    ["as-curl", curl],
    ["as-python", python],
  ]) {
    $(id).ariaPressed = language === write;
    $(id).onclick = () => {
      language = write;
      showExport(bench);
    };
  }
  $("snippet").textContent = language(bench, true);
  $("copy").onclick = async () => {
    await copy(language(bench, false));
    $("copy").textContent = "Copied";
    setTimeout(() => ($("copy").textContent = "Copy"), 1500);
  };
  const answer = bench.results.prediction;
  $("download").disabled = !answer?.arrays;
  $("download").onclick = () =>
    saveBlob(npz.encode(new Map([...answer.inputs, ...answer.arrays])), `${bench.card.name}.npz`);
}

async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Browsers withhold the clipboard object from a page served over plain HTTP by another machine.
  const area = element("textarea", { value: text, className: "unseen" });
  $("copy").after(area);
  area.select();
  document.execCommand("copy");
  area.remove();
  $("copy").focus();
}
