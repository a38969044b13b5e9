"""Reads the commands out of a Markdown page.

Every `bash` and `python` block is run. Comments on the lines above a block change that:

    <!-- not run: REASON -->
    <!-- fails: REASON -->                   the block shows an error, and must end with one
    <!-- smaller: OLD => NEW; OLD => NEW --> literal replacements, the only scaling down there is
"""

import re
from dataclasses import dataclass

TUTORIAL = "<!-- tutorial -->"
BLOCK = re.compile(
    r"(?P<marks>(?:^ *<!--.*-->\n+)*)"
    r"^(?P<indent> *)```(?P<language>\w*)\n(?P<code>(?s:.*?))^ *```$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Block:
    line: int
    language: str
    code: str
    fails: bool


def blocks(text):
    for match in BLOCK.finditer(text):
        marks = dict(re.findall(r"<!-- ([\w ]+): (.+?) -->", match["marks"]))
        line = text.count("\n", 0, match.start("language")) + 1
        assert marks.keys() <= {"not run", "fails", "smaller"}, f"line {line}: unknown mark"
        if match["language"] not in ("bash", "sh", "python") or "not run" in marks:
            continue
        code = re.sub(f"(?m)^{match['indent']}", "", match["code"])
        for replacement in marks["smaller"].split("; ") if "smaller" in marks else []:
            old, new = replacement.split(" => ")
            assert old in code, f"line {line}: the block does not hold {old!r}"
            code = code.replace(old, new)
        yield Block(line, match["language"], code, "fails" in marks)
