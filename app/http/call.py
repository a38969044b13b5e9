"""The old name, until the jobs routes have moved."""

from app.http.request import Request

Call = Request
