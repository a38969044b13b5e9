// One experiment: a model, an input, and the answers to it. It sends requests and draws nothing.

import * as api from "./api.js";
import { isDefaultGrid } from "./fields.js";
import { isPoints, isScalar, stepsAxis } from "./signature.js";

/** A request that has run this long is abandoned for a newer input, instead of awaited. */
const PATIENCE_MS = 400;

export class Bench {
  inputs = new Map();
  /** {seed} or {file, sample, samples}, and the names of the inputs `edited` since. */
  origin = null;
  tolerance = undefined;
  fallback = "solver";
  otherCard = null;
  /** Each is null, an answer or {error}. Answers also hold the `inputs` that they are for. */
  results = { prediction: null, other: null, solver: null };
  solving = null;
  #running = null;
  #next = null;
  #loads = 0;

  constructor(card, onChange) {
    this.card = card;
    this.signature = card.signature;
    this.steps = stepsAxis(card.signature)?.size;
    this.onChange = onChange;
  }

  get working() {
    return this.#running !== null;
  }

  /** The query of a prediction, with the server's defaults left out. */
  get query() {
    const fallback = this.fallback === "solver" ? undefined : this.fallback;
    return { steps: this.steps, tolerance: this.tolerance, fallback };
  }

  async loadExample(seed) {
    const turn = ++this.#loads;
    const inputs = await api.example(this.card.name, seed);
    if (turn === this.#loads) this.#load(inputs, { seed });
  }

  async loadFile(file, sample, layout) {
    const turn = ++this.#loads;
    const reading = api.readFile(this.card.name, file, { sample, ...layout });
    const { inputs, samples } = await reading.catch((error) => {
      throw new Error(`${file.name} was not loaded. ${error.message}`);
    });
    if (turn === this.#loads) this.#load(inputs, { file, sample, samples });
  }

  /** A `draft` is one of many changes in a drag, and is never made to wait for the solver. */
  edit(name, array, draft) {
    this.inputs = new Map(this.inputs).set(name, array);
    this.origin.edited.add(name);
    this.#dropSolution();
    this.predict(draft);
  }

  setSteps(steps, draft) {
    this.steps = steps;
    this.#dropSolution();
    this.predict(draft);
  }

  compareWith(card) {
    this.otherCard = card;
    this.results.other = null;
    this.predict();
  }

  predict(draft = false) {
    this.#next = { draft };
    if (!this.#running) this.#drain();
    else this.#running.overdue.then((controller) => controller.abort());
    this.onChange();
  }

  async solve() {
    const controller = (this.solving = new AbortController());
    this.onChange();
    const solution = await this.#ask(this.card, "solve", { steps: this.steps }, controller.signal);
    if (controller.signal.aborted) return;
    this.results.solver = solution;
    this.solving = null;
    this.onChange();
  }

  close() {
    this.onChange = () => {};
    this.#loads++;
    this.#next = null;
    this.#running?.controller.abort();
    this.solving?.abort();
  }

  #load(inputs, origin) {
    for (const variable of this.signature.inputs) {
      const given = inputs.get(variable.name);
      if (given && isPoints(variable) && isDefaultGrid(variable, given)) {
        inputs.delete(variable.name);
      } else if (!given && isScalar(variable)) {
        inputs.set(variable.name, { shape: [], data: Float32Array.of(variable.default) });
      }
    }
    this.inputs = inputs;
    this.origin = { ...origin, inputs, edited: new Set() };
    this.#dropSolution();
    this.predict();
  }

  #dropSolution() {
    this.solving?.abort();
    this.solving = this.results.solver = null;
  }

  /** One prediction at a time, always of the latest input. */
  async #drain() {
    while (this.#next) {
      const { draft } = this.#next;
      const controller = new AbortController();
      const overdue = new Promise((resolve) => setTimeout(resolve, PATIENCE_MS, controller));
      this.#next = null;
      // A draft costs only the surrogate's time, and a drag would otherwise never show one.
      this.#running = { controller, overdue: draft ? new Promise(() => {}) : overdue };
      const query = { ...this.query, ...(draft && { fallback: "none" }) };
      const ask = (card) => card && this.#ask(card, "predict", query, controller.signal);
      const compared = this.otherCard;
      // In turn, or each model's time would include its wait for the other.
      const prediction = await ask(this.card);
      const other = await ask(compared);
      if (controller.signal.aborted) continue;
      this.results.prediction = { ...prediction, draft };
      this.results.other = compared === this.otherCard ? other : null;
      this.onChange();
    }
    this.#running = null;
    this.onChange();
  }

  async #ask(card, action, query, signal) {
    const { inputs } = this;
    const taken = ([name]) => card.signature.inputs.some((variable) => variable.name === name);
    const sent = new Map([...inputs].filter(taken));
    try {
      return { ...(await api.answer(card.name, action, sent, query, signal)), card, inputs, query };
    } catch (error) {
      return { error, card };
    }
  }
}

/** Whether two answers are to the same question, so that their difference means something. */
export const matched = (a, b) =>
  Boolean(a?.arrays && b?.arrays) && a.inputs === b.inputs && a.query.steps === b.query.steps;
