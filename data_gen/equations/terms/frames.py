"""The integrator behind a system's signature: named inputs in, the next frame out."""

import torch

from data_gen.equations.terms.integrator import Given, Integrator
from data_gen.equations.terms.system import System
from data_gen.tensors import Tensors

KEPT_GRIDS = 3


class Frames:
    def __init__(self, system: System) -> None:
        self.system = system
        self._starts = [system.initial(name) for name in system.names]
        self._closed = [i + 2 for i, axis in enumerate(system.axes) if axis.name in system.closed]
        self._kept: dict[tuple[tuple[int, ...], torch.device], Integrator] = {}

    def __call__(self, inputs: Tensors) -> Tensors:
        """Schedules hold this step's slice: a control's value over it, or an edge's at its end."""
        system = self.system
        state = torch.stack([inputs[name] for name in self._starts], 1)
        dtype, integrator = state.dtype, self._integrator(tuple(state.shape[2:]), state.device)
        start, end = {}, {}
        for control in system.controls:
            values = inputs[control.name].double()
            flat = values.reshape(-1, *[1] * len(system.axes))
            start[control.name] = self._opened(values[:, None])[:, 0] if control.spatial else flat
        for unknown, side in system.driven():
            name = unknown.schedule(side)
            edge = integrator.space.edge(state, system.names.index(unknown.name), side)
            pair = self._opened(torch.stack([edge, inputs[name].reshape(edge.shape)], 1))
            start[name], end[name] = pair.double().unbind(1)
        given = Given(start, start | end)
        state = integrator.advance(self._opened(state).double(), system.interval, given)
        for dim in self._closed:
            state = torch.cat([state, state.narrow(dim, 0, 1)], dim)
        return dict(zip(system.names, state.to(dtype).unbind(1), strict=True))

    def _opened(self, values: torch.Tensor) -> torch.Tensor:
        for dim in self._closed:
            values = values.narrow(dim, 0, values.shape[dim] - 1)
        return values

    def _integrator(self, grid: tuple[int, ...], device: torch.device) -> Integrator:
        kept = self._kept
        if (integrator := kept.get((grid, device))) is None:
            # Tensors that are made in inference mode could not be used for derivatives later.
            with torch.inference_mode(False):
                integrator = Integrator(self.system, grid, device)
            self._kept = dict([*kept.items(), ((grid, device), integrator)][-KEPT_GRIDS:])
        return integrator
