"""The one exception tree. The server and the command line each translate it in one place."""


class FieldcastError(Exception):
    """A failure that a user can act on. Its message is one line."""


class InputError(FieldcastError):
    """A value is wrong. Says which field, what came, what was expected and the remedy."""

    def __init__(self, field: str, got: str, expected: str, remedy: str = "") -> None:
        super().__init__(field, got, expected, remedy)
        # Names and values come from users, so they are cut short rather than echoed whole.
        self.field = _shorten(field, 80)
        self.got = _shorten(got, 200)
        self.expected = expected
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.field}: got {self.got}; expected {self.expected}. {self.remedy}".rstrip()


class LimitError(InputError):
    """A value is past a stated limit of size or work."""


class FormatError(FieldcastError):
    """A file or body cannot be read, or its layout is ambiguous."""


class SolverError(FieldcastError):
    """A solve did not converge, was not finite, or needed more work than it was allowed."""


class BundleError(FieldcastError):
    """A saved surrogate is missing, corrupt or from a later release."""


class TrainingError(FieldcastError):
    """Training cannot start or has diverged."""


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
