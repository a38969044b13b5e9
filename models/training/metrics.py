"""The project's one measure of error."""

import numpy as np

from data_gen.signature import Array, Arrays


def relative_errors(predicted: Arrays, truth: Arrays) -> Array:
    """‖prediction − truth‖₂ / ‖truth‖₂ per sample, in physical units; the worst of the outputs."""
    errors = []
    for name, value in predicted.items():
        exact = truth[name].reshape(len(value), -1).astype(np.float64)
        miss = np.linalg.norm(value.reshape(len(value), -1) - exact, axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            errors.append(np.where(miss == 0, 0.0, miss / np.linalg.norm(exact, axis=1)))
    return np.max(errors, axis=0)


def summarise(errors: Array) -> dict[str, float]:
    return {
        "relative_l2": float(np.mean(errors)),
        "median": float(np.median(errors)),
        "p99": float(np.quantile(errors, 0.99, method="higher")),
        "worst": float(np.max(errors)),
        "samples": len(errors),
    }
