"""NumPy in and out for a fieldcast server. `fieldcast_client.autograd` adds torch."""

from fieldcast_client.client import Client
from fieldcast_client.errors import (
    AuthenticationError,
    ConflictError,
    FieldcastError,
    InputError,
    JobError,
    LimitError,
    NotFoundError,
    OverloadedError,
    RefusedError,
    RefusedWarning,
    ServerError,
    SolverError,
    UnreachableError,
)
from fieldcast_client.jobs import Job
from fieldcast_client.model import Model
from fieldcast_client.prediction import Prediction
from fieldcast_client.studies import Study

__all__ = [
    "AuthenticationError",
    "Client",
    "ConflictError",
    "FieldcastError",
    "InputError",
    "Job",
    "JobError",
    "LimitError",
    "Model",
    "NotFoundError",
    "OverloadedError",
    "Prediction",
    "RefusedError",
    "RefusedWarning",
    "ServerError",
    "SolverError",
    "Study",
    "UnreachableError",
]
