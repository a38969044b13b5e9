"""The names of text that describes a run, and is no part of its physics."""

import re

_REMARK = re.compile(
    r"(.*[_ .-])?(notes?|comments?|remarks?|description|summary|title|history|reason|units?"
    r"|author|user|owner|operator|creator|engineer|analyst|reviewer|institution|contact|email|host"
    r"|cluster|queue|customer|client|revision"
    r"|folder|dir|directory|url|log|commit|hash|uuid|version|date|time|timestamp|created|modified"
    r"|software|solver|generator|format|encoding|project|study|campaign|batch|split|fold|by"
    r"|account|partition)"
    r"|(user|host|file|run|case|job|project|creator|publisher)?[_ .-]?(name|id)|label|tags?|run"
    r"|source|machine|set|subset|result|conventions|references|license|keywords|coordinates"
    r"|(date|time_coverage|geospatial)[_ .-].*|_.*",
    re.IGNORECASE,
)
VERDICT = re.compile(
    r"(?:(?:run|job|case|solver|sim|simulation|exit|convergence)[_ .-]?)?(?:(?P<status>status)"
    r"|(?P<good>converged|success|succeeded)|(?P<bad>failed|diverged|(?:exit|return)[_ -]?code))",
    re.IGNORECASE,
)
"""The names of what says whether a run succeeded: in its own words, by a yes, or by a no."""


def is_remark(name: str) -> bool:
    return bool(_REMARK.fullmatch(name))
