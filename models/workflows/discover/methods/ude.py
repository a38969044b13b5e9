"""Universal differential equations (Rackauckas and others, 2020).

A small network stands in for the unknown terms and is fitted through the solver. Its outputs along
the fitted rollouts are then turned into terms, which are refitted through the solver.
"""

import numpy as np
import torch

from data_gen.equations.terms.system import Equations, System
from data_gen.errors import InputError
from data_gen.signature import Array
from data_gen.tensors import Tensors
from models.workflows.discover.discovery import Draft, refitted, selected
from models.workflows.discover.library import Hints, complexity
from models.workflows.discover.records import TIME, Records
from models.workflows.discover.refit import Refitter, shooting_windows, values_of
from models.workflows.discover.selection import Regression, Selection
from models.workflows.discover.shooting import Model, fitted
from models.workflows.discover.windows import Windows

HIDDEN = 6
FRAMES, WINDOWS, ROUNDS = 30, 24, 15
DECAY = 1.0


def ude(records: Records, hints: Hints) -> Draft:
    if records.axes:
        remedy = "The weak method takes --known for fields."
        raise InputError("--method", "ude for a field", "an ODE", remedy)
    draft = selected(records, hints)
    plain = refitted(draft)
    refitter = Refitter(shooting_windows(draft.smoother, plain.system), draft.known)
    learned = _learned(draft) if plain.solvable else None
    refit = learned and refitter.fit(draft.system.with_equations(learned))
    if not refit:
        return plain.noting("The network gave no usable terms, so these are the weak form's.")
    refit, price = refitter.reselected(refit, draft.terms)
    rival = refitter.fit(plain.system)
    if rival and set(rival.slots) != set(refit.slots) and rival.score(price) < refit.score(price):
        return plain.noting("The weak form's terms fit better than the network's, and are kept.")
    return draft.with_refit(refit)


class _Network:
    """One layer of tanh units. Each sample of a batch has its own weights."""

    def __init__(self, system: System, windows: Windows, targets: list[str]) -> None:
        self.controls = [control.name for control in system.controls]
        given = windows.given(system)
        self.samples = np.dstack([windows.smooth, *(given[name] for name in self.controls)])
        flat = self.samples.reshape(-1, self.samples.shape[2])
        self.centre = torch.from_numpy(flat.mean(0))
        self.spread = torch.from_numpy(np.where(flat.std(0) > 0, flat.std(0), 1.0))
        self.inner = (flat.shape[1] + 1) * HIDDEN
        values = windows.smoother.values
        rates = [
            np.concatenate(
                [values(run, name, (TIME,))[i : i + windows.steps + 1] for run, i in windows.starts]
            )
            for name in targets
        ]
        self.rates = np.stack(rates, 1)
        self.sizes = np.sqrt(np.square(self.rates).mean(0))
        rows = [system.names.index(name) for name in targets]
        self.outputs = torch.from_numpy(np.eye(len(system.names))[rows] * self.sizes[:, None])
        self.weights = torch.empty(0)

    def features(self, values: torch.Tensor) -> torch.Tensor:
        scaled, one = (values - self.centre) / self.spread, torch.ones_like(values[:, :1])
        layer = self.weights[:, : self.inner].unflatten(1, (HIDDEN, -1))
        return torch.cat([(layer * torch.cat([scaled, one], 1)[:, None]).sum(2).tanh(), one], 1)

    def __call__(self, state: torch.Tensor, given: Tensors) -> torch.Tensor:
        values = torch.cat([state, *(given[name][:, None] for name in self.controls)], 1)
        layer = self.weights[:, self.inner :].unflatten(1, (-1, HIDDEN + 1))
        return (layer * self.features(values)[:, None]).sum(2) @ self.outputs


def _learned(draft: Draft) -> Equations | None:
    """The known terms, and those that the network's outputs come down to."""
    targets, equations = list(draft.choices), draft.system.equations
    for name in targets:
        equations[name] = {t: equations[name].get(t, 0.0) for t in draft.known.get(name, {})}
    system = draft.system.with_equations(equations)
    windows = Windows.spread(
        draft.smoother, FRAMES // (1 if len(draft.records.runs[0]) > 100 else 3), WINDOWS
    )
    refitter, network = Refitter(windows, draft.known), _Network(system, windows, targets)
    slots = refitter.free(system)
    known = refitter.model(system, slots)
    rows = [system.names.index(name) for name in targets]
    weights = _first_weights(network, known, system, rows)
    known.integrator.extra = network

    def assign(parameters: torch.Tensor) -> None:
        known.assign(parameters[:, : len(slots)])
        network.weights = parameters[:, len(slots) :]

    # Known terms get wide scales, so that the decay leaves them alone.
    scales = np.concatenate([1e3 * known.scales, np.ones(len(weights))])
    start = np.concatenate([values_of(system, slots), weights])
    point = fitted(windows, Model(known.integrator, assign, scales, DECAY), start, ROUNDS)
    if point is None:
        return None
    assign(torch.from_numpy(point.parameters[None]))
    states = windows.rollout(known.integrator, point.starts).reshape(-1, len(system.names))
    given = {name: x.ravel() for name, x in windows.given(system).items()}
    tensors = {name: torch.from_numpy(x) for name, x in given.items()}
    rates = known.integrator.rate(torch.from_numpy(states), tensors).numpy()
    values = given | dict(zip(system.names, states.T, strict=True))
    with np.errstate(all="ignore"):
        columns = [
            t.evaluate(lambda name, _: values[name]) * np.ones(len(states)) for t in draft.terms
        ]
    prices = np.array([complexity(term) for term in draft.terms])
    for name, row in zip(targets, rows, strict=True):
        choice = draft.choices[name]
        regression = Regression(np.nan_to_num(np.stack([*columns, rates[:, row]], 1)))
        fit = Selection(regression.less(choice.fixed), prices, choice.selection.forced).best
        equations[name] = choice.equation_of(fit)
    return equations


def _first_weights(network: _Network, known: Model, system: System, rows: list[int]) -> Array:
    """Random units, combined to give what the known terms leave of the smoothed rates."""
    inner = np.random.default_rng(0).normal(0, 0.5, network.inner)
    network.weights = torch.from_numpy(inner[None])
    values = torch.from_numpy(network.samples.reshape(-1, network.samples.shape[2]))
    state, controls = values.split([len(system.names), len(network.controls)], 1)
    given = dict(zip(network.controls, controls.unbind(1), strict=True))
    rest = (network.rates - known.integrator.rate(state, given).numpy()[:, rows]) / network.sizes
    features = network.features(values).numpy()
    ridged = features.T @ features + 1e-3 * len(features) * np.eye(HIDDEN + 1)
    return np.concatenate([inner, np.linalg.solve(ridged, features.T @ rest).T.ravel()])
