// One experiment. It sends requests and draws nothing; the whole page is drawn from its `state`.

import * as api from "./api.js";
import { completed, defaultsOf, evenHanded, lasting, queryOf } from "./question.js";
import { schedules } from "./signature.js";

const UNDO_DEPTH = 50;

export class Bench {
  /**
   * A `question` (see question.js) and the answers to it, each null, an answer or {error}:
   *   surrogate    the model's own, however little it is trusted
   *   fallback     what took its place, if it was not trusted
   *   solver       the solver's, if that was asked for
   *   rival        the other model's own
   * A new question starts with none of them, so that no two requests are ever shown together.
   * `waiting` names those that are on their way, and `busy` says that the server made one wait.
   * In a drag, `preview` is the latest draft that was answered, as {question, surrogate}.
   */
  state = null;
  #requests = new AbortController();
  #solving = new AbortController();
  #drafting = false;
  #loads = 0;
  #past = [];

  /** `onVersion` is called if another version of the model answers than the card describes. */
  constructor(card, onChange, onVersion) {
    Object.assign(this, { card, onChange, onVersion });
  }

  get canUndo() {
    return this.#past.length > 0;
  }

  /** `changes(inputs)` gives any further parts of the question. */
  async loadExample(seed, changes = () => ({})) {
    const turn = ++this.#loads;
    const inputs = completed(this.card.signature, await api.example(this.card, seed));
    if (turn !== this.#loads) return;
    this.#load({ seed, inputs }, changes(inputs));
  }

  async loadFile(file, sample, layout) {
    const turn = ++this.#loads;
    const query = { sample, ...layout, defaults: defaultsOf(this.state.question) };
    const { inputs: given, samples } = await api.readFile(this.card, file, query).catch((error) => {
      throw new Error(`${file.name} was not loaded. ${error.message}`);
    });
    if (turn !== this.#loads) return;
    const inputs = completed(this.card.signature, given);
    this.#load({ file, sample, samples, inputs });
  }

  /** Give inputs new arrays. `drawn` has any sketches that differ from them. */
  edit(arrays, { draft = false, drawn = [], typed = false } = {}) {
    const { inputs, sketches, framed } = this.state.question;
    const kept = [...sketches].filter(([name]) => !arrays.has(name));
    const changed = new Map([...inputs, ...arrays]);
    const schedule = schedules(this.card.signature).find((name) => arrays.has(name));
    const steps = arrays.get(schedule)?.shape[0];
    this.ask({
      inputs: steps ? lasting(this.card.signature, changed, steps) : changed,
      sketches: new Map([...kept, ...drawn]),
      framed: typed ? new Map([...framed, ...arrays]) : framed,
      draft,
    });
  }

  setSteps(steps, draft) {
    const { signature } = this.card;
    if (schedules(signature).length === 0) this.ask({ steps, draft });
    else this.ask({ inputs: lasting(signature, this.state.question.inputs, steps), draft });
  }

  undo() {
    if (!this.canUndo) return;
    const { inputs, origin, framed, sketches } = this.#past.pop();
    this.#pose({ ...this.state.question, inputs, origin, framed, sketches, draft: false });
  }

  /** Ask the last question again, with these changes. */
  ask(changes = {}) {
    const last = this.state?.question;
    if (last && !last.draft && changes.inputs) {
      this.#past = [...this.#past, last].slice(-UNDO_DEPTH);
    }
    this.#pose({ ...last, card: this.card, draft: false, ...changes });
  }

  async solve() {
    const { question, fallback, waiting } = this.state;
    if (waiting.includes("solver") || question.draft) return;
    if (fallback?.arrays) return this.#update({ solver: fallback });
    const query = { version: question.card.pinned, steps: question.steps };
    await this.#fill("solver", question.card, "solve", query, this.#solving.signal);
  }

  /** Stop waiting. The server stops a solve whose request has gone. */
  cancel() {
    const error = new Error("You cancelled the request.");
    const cancelled = this.state.waiting.map((slot) => [slot, { error }]);
    this.#abort(true);
    this.#update({ ...Object.fromEntries(cancelled), waiting: [], busy: false });
  }

  close() {
    this.onChange = this.onVersion = () => {};
    this.#loads++;
    this.#abort(true);
  }

  #load(origin, changes = {}) {
    const { inputs } = { ...origin, ...changes };
    this.ask({ ...changes, origin, inputs, framed: inputs, sketches: new Map() });
  }

  #pose(asked) {
    const question = { ...asked, inputs: evenHanded(asked) };
    const last = this.state;
    // Another tolerance, quantity or rival leaves the solver's own answer as it is.
    const sameProblem = ["card", "inputs", "steps"].every((k) => last?.question[k] === question[k]);
    const solving = sameProblem && last.waiting.includes("solver");
    const dragging = question.draft && last.question.draft;
    if (!dragging) this.#abort(!sameProblem);
    this.state = {
      question,
      surrogate: null,
      fallback: null,
      rival: null,
      solver: sameProblem && !last.solver?.error ? last.solver : null,
      preview: question.draft ? (last.preview ?? (last.surrogate?.arrays && last)) : null,
      waiting: solving ? ["solver"] : [],
      busy: false,
    };
    if (!question.draft) this.#answer(this.#requests.signal);
    else if (!this.#drafting) this.#preview(this.#requests.signal);
    this.onChange();
  }

  /** The surrogate goes first and alone, so that the page can say at once what it is waiting for. */
  async #answer(signal) {
    const { question } = this.state;
    const { card, rival } = question;
    const query = queryOf(question);
    const own = await this.#fill(
      "surrogate",
      card,
      "predict",
      { ...query, fallback: "none" },
      signal,
    );
    if (!own) return;
    const doubted = own.error ? own.error.refused : !own.trusted;
    const plain = { steps: question.steps, tolerance: question.tolerance, fallback: "none" };
    const slow = doubted && question.fallback !== "none";
    if (slow) this.#fill("fallback", card, "predict", query, signal);
    if (rival) this.#fill("rival", rival, "predict", plain, signal);
  }

  /** One draft at a time, always the latest. The solver never runs in a drag. */
  async #preview(signal) {
    this.#drafting = true;
    for (let question; question !== this.state.question;) {
      ({ question } = this.state);
      const query = { ...queryOf(question), fallback: "none" };
      const surrogate = await answerOf(question, question.card, "predict", query, { signal });
      if (signal.aborted) return;
      this.#update({ preview: { question, surrogate } });
    }
    this.#drafting = false;
  }

  /** Request one of the state's answers. Gives null if it came too late to be of use. */
  async #fill(slot, card, action, query, signal) {
    const others = () => this.state.waiting.filter((each) => each !== slot);
    this.#update({ [slot]: null, waiting: [...others(), slot] });
    const onBusy = () => signal.aborted || this.#update({ busy: true });
    const answer = await answerOf(this.state.question, card, action, query, { signal, onBusy });
    if (signal.aborted) return null;
    if (card === this.card && answer.arrays && answer.version !== card.version) {
      // Its card, and so its tolerance, belongs to another version.
      this.onVersion();
      return null;
    }
    this.#update({ [slot]: answer, waiting: others(), busy: false });
    return answer;
  }

  #abort(solverToo) {
    this.#requests.abort();
    [this.#requests, this.#drafting] = [new AbortController(), false];
    if (!solverToo) return;
    this.#solving.abort();
    this.#solving = new AbortController();
  }

  #update(changes) {
    this.state = { ...this.state, ...changes };
    this.onChange();
  }
}

async function answerOf({ inputs }, card, action, query, options) {
  const taken = ([name]) => card.signature.inputs.some((variable) => variable.name === name);
  try {
    const answer = await api.answer(
      card,
      action,
      new Map([...inputs].filter(taken)),
      query,
      options,
    );
    const tolerance = query.tolerance ?? card.tolerance;
    // As on the server, a tolerance that the user has widened overrides the reasons.
    const trusted =
      card.tolerance === null ? !answer.reason : answer.bound <= Math.fround(tolerance);
    return { ...answer, tolerance, trusted };
  } catch (error) {
    return { error };
  }
}

/** The answer that the server gives to the question as it was asked, or null until it has. */
export function outcome({ question, surrogate, fallback, waiting }) {
  const replaced = surrogate?.arrays && !surrogate.trusted && question.fallback !== "none";
  return replaced || fallback || waiting.includes("fallback") ? fallback : surrogate;
}

/** The solver's answer to the question, whether it was asked for or fell back on. */
export const truthOf = ({ solver, fallback }) =>
  [solver, fallback].find((answer) => answer?.source === "solver") ?? null;
