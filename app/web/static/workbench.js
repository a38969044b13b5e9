// Ties one model's experiment to the page's controls and plots.

import { Bench } from "./bench.js";
import { modelCard } from "./card.js";
import { $, fileLayout, onFile } from "./dom.js";
import { showExport } from "./export.js";
import { count, number } from "./format.js";
import { panelsOf, selectedAxes } from "./panels.js";
import { Selectors } from "./selectors.js";
import { comparable, isPoints, isScalar } from "./signature.js";
import { Sketch } from "./sketch.js";
import { parameterSliders } from "./sliders.js";
import { Stage } from "./stage.js";
import { showVerdict } from "./verdict.js";

export class Workbench {
  #frame = null;
  #stale = false;
  #origin = null;
  #seed = 0;

  /** `attempt(action)` runs an action that may fail, and shows why it did. */
  constructor(card, cards, attempt) {
    this.attempt = attempt;
    this.bench = new Bench(card, () => this.#redraw(true));
    this.sketch = new Sketch(this.bench);
    this.stage = new Stage($("panels"), (view) => this.sketch.attach(view));
    this.selectors = new Selectors($("selectors"), card.signature, () => this.#redraw(false));
    $("description").textContent = card.description;
    $("model-card").replaceChildren(...modelCard(card));
    $("parameters").replaceChildren();
    this.#wireInput();
    this.#wireChecks(cards.filter((other) => comparable(card, other)));
    this.#wirePolicy();
    showVerdict(this.bench);
    attempt(() => this.bench.loadExample(0));
  }

  /** Draw every plot afresh, as after a change of theme. */
  repaint() {
    this.stage.clear();
    this.#redraw(true);
  }

  close() {
    cancelAnimationFrame(this.#frame);
    this.bench.close();
    this.selectors.close();
    this.stage.clear();
  }

  #wireInput() {
    const { bench, attempt } = this;
    const sketching = (on) => {
      $("sketch").ariaPressed = on;
      $("brush").hidden = !on;
      $("brush").replaceChildren(...this.sketch.toggle(on));
    };
    sketching(false);
    $("sketch").hidden = bench.signature.inputs.every((v) => isScalar(v) || isPoints(v));
    $("sketch").onclick = () => sketching(!this.sketch.on);
    $("random").onclick = () => attempt(() => bench.loadExample(++this.#seed));
    const load = (file, sample = 0) => attempt(() => bench.loadFile(file, sample, fileLayout()));
    onFile($("upload"), $("upload-file"), load);
    $("sample").onchange = ({ target }) =>
      target.reportValidity() && load(bench.origin.file, Number(target.value));
  }

  #wireChecks(rivals) {
    const { bench } = this;
    $("solve").hidden = !bench.card.has_solver;
    $("no-solver").hidden = bench.card.has_solver;
    $("solve").onclick = () => bench.origin && !bench.solving && bench.solve();
    $("comparison").hidden = rivals.length === 0;
    $("other").replaceChildren(
      new Option("No other model"),
      ...rivals.map((c) => new Option(c.name)),
    );
    $("other").onchange = () => bench.compareWith(rivals[$("other").selectedIndex - 1] ?? null);
  }

  #wirePolicy() {
    const { bench } = this;
    const { tolerance, has_solver: hasSolver } = bench.card;
    Object.assign($("tolerance"), {
      value: "",
      placeholder: tolerance ? number(100 * tolerance) : "no bound",
    });
    $("tolerance").disabled = !tolerance;
    $("fallback").options[0].disabled = !hasSolver;
    $("fallback").value = hasSolver ? "solver" : "refuse";
    $("tolerance").onchange = $("fallback").onchange = () => {
      if (!$("tolerance").reportValidity()) return;
      const share = Number(($("tolerance").valueAsNumber / 100).toPrecision(12));
      bench.tolerance = Number.isNaN(share) ? undefined : share;
      bench.fallback = $("fallback").value;
      bench.predict();
    };
  }

  /** At most once a frame. Playing changes only the plots; a new input or answer changes `all`. */
  #redraw(all) {
    this.#stale ||= all;
    if (all) $("bench").ariaBusy = true;
    this.#frame ??= requestAnimationFrame(() => {
      const stale = this.#stale;
      [this.#frame, this.#stale] = [null, false];
      if (!this.bench.origin) return;
      if (stale) this.#showState();
      const panels = panelsOf(this.bench, this.selectors.normal);
      // A refusal leaves the selectors in place, or the plots would jump under a dragging pointer.
      if (!this.bench.results.prediction?.error) this.selectors.show(panels.flatMap(selectedAxes));
      this.stage.show(panels, this.selectors.index);
    });
  }

  #showState() {
    const { bench } = this;
    const { seed, file, sample, samples, edited } = bench.origin;
    if (this.#origin !== bench.origin) {
      this.#origin = bench.origin;
      $("parameters").replaceChildren(...parameterSliders(bench));
      $("sample-picker").hidden = !(samples > 1);
      if (file) Object.assign($("sample"), { max: samples - 1, value: sample });
    }
    const from = file ? `${file.name}, ${count(samples)} in all` : `Random input, seed ${seed}`;
    $("origin").textContent = from + (edited.size ? ", edited" : "");
    $("solve").ariaDisabled = Boolean(bench.solving);
    $("solve").textContent = bench.solving ? "Solving…" : "Run the solver beside it";
    showVerdict(bench);
    showExport(bench);
  }
}
