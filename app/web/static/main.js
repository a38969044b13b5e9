// Starts the page, and opens the model that the address names.

import * as api from "./api.js";
import { $, element } from "./dom.js";
import { watchJobs } from "./jobs.js";
import { liveliest } from "./signature.js";
import { Workbench } from "./workbench.js";

let workbench = null;

async function attempt(action) {
  $("problem").hidden = true;
  try {
    await action();
  } catch (error) {
    $("problem-text").textContent = error.message;
    $("problem").hidden = false;
    $("retry").onclick = () => attempt(action);
    $("problem").scrollIntoView({ block: "nearest" });
  }
}

function open(cards) {
  const name = new URLSearchParams(location.hash.slice(1)).get("model");
  const card = cards.find((each) => each.name === name) ?? liveliest(cards);
  $("model").selectedIndex = cards.indexOf(card);
  document.title = `${card.name} · fieldcast`;
  workbench?.close();
  workbench = new Workbench(card, cards, attempt);
}

async function start() {
  const { cards, failed } = await api.cards().finally(() => ($("loading").hidden = true));
  if (cards.length === 0) {
    const remedy = "The server has no models. Start it with --models and a folder of bundles.";
    throw new Error([remedy, ...failed.map(({ error }) => error)].join(" "));
  }
  const broken = ({ name, error }) =>
    element("option", { disabled: true, title: error }, `${name} (failed to load)`);
  const unserved = failed.filter(({ name }) => !cards.some((card) => card.name === name));
  $("model").replaceChildren(...cards.map(({ name }) => new Option(name)), ...unserved.map(broken));
  $("model").disabled = false;
  $("model").onchange = () => {
    location.hash = new URLSearchParams({ model: cards[$("model").selectedIndex].name });
  };
  document.querySelector("main").hidden = false;
  window.onhashchange = () => open(cards);
  matchMedia("(prefers-color-scheme: dark)").onchange = () => workbench.repaint();
  open(cards);
  watchJobs(() => workbench.bench);
}

attempt(start);
