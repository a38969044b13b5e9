"""Point equations whose reference is interpolated from a solve on a grid."""

from abc import abstractmethod

from torch import Tensor

from data_gen.equations.point import PointEquation, Values
from data_gen.numerics.splitting import History


class SplitEquation(PointEquation):
    accuracy = 1e-4
    conditions = "periodic"

    @abstractmethod
    def history(self, values: Values) -> History:
        """The solution for one set of parameters."""

    def read(self, history: History, x: Tensor, t: Tensor, values: Values) -> Tensor:
        """The outputs at these points."""
        return history(x, t)

    def reference(self, x: Tensor, t: Tensor, values: Values) -> Tensor:
        return self.read(self.history(values), x, t, values)

    def reference_and_error(self, x: Tensor, t: Tensor, values: Values) -> tuple[Tensor, Tensor]:
        # `accuracy` is a mean over the domain, which points at a front or a kink may exceed.
        history = self.history(values)
        u = self.read(history, x, t, values)
        return u, u - self.read(history.coarser(), x, t, values)
