"""The README and the tutorials work as typed."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack, nullcontext

import pytest
import typer

from app.cli.main import cli
from benchmarks import catalogue, summary
from tests.docs.pages import TUTORIAL, blocks
from tests.live_server import ROOT, serving, user_environment

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
METHODS = sorted((ROOT / "benchmarks" / "methods").glob("*.md"))
LINKED = [*PAGES, ROOT / "CHANGELOG.md", ROOT / "benchmarks" / "README.md", *METHODS]
TUTORIALS = [page for page in PAGES if page.name == "README.md" or TUTORIAL in page.read_text()]
OTHER_TOOLS = {"--help", "--format", "--profile", "--no-deps", "--no-measure", "--simulate-gpu"}
SHIPPED = sorted(path.parent for path in ROOT.glob("models/pretrained/*/manifest.json"))
SERVE = re.compile(r"(\w+=\S+ )*(\.venv/bin/)?fieldcast serve\b")


def follow(text, folder, url):
    """Do as a reader would, in `folder`, with the server at `url` standing for the default one."""
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / ".venv").symlink_to(sys.prefix)
    # Otherwise curl succeeds on any status.
    (folder / ".curlrc").write_text("fail-with-body\n")
    variables = {}
    with ExitStack() as servers:
        patch = servers.enter_context(pytest.MonkeyPatch.context())
        patch.chdir(folder)
        for block in blocks(text):
            code = block.code.replace("127.0.0.1:8000", url.removeprefix("http://"))
            if block.language == "python":
                patch.setenv("FIELDCAST_URL", url)
                with pytest.raises(Exception, match=r".") if block.fails else nullcontext():
                    exec(compile("\n" * block.line + code, "the page", "exec"), variables)
            elif SERVE.match(code):
                url = servers.enter_context(serving(folder, code))
            else:
                done = subprocess.run(
                    ["bash", "-euo", "pipefail", "-c", code],
                    env=user_environment(FIELDCAST_URL=url, CURL_HOME=str(folder)),
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    encoding="utf-8",
                    errors="replace",
                )
                output = f"line {block.line}:\n{code}\n{done.stdout[-1000:]}\n{done.stderr[-2000:]}"
                assert bool(done.returncode) == block.fails, output


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_commands_run_as_typed(page, tmp_path, shipped_server):
    assert any(blocks(page.read_text())), "no block of this page is run"
    follow(page.read_text(), tmp_path, shipped_server)


@pytest.mark.parametrize(
    "block",
    [
        "```bash\nfalse | cat\n```",
        "```bash\ncurl -s http://127.0.0.1:8000/v1/models/absent\n```",
        "1. Indented:\n   ```python\n   assert False\n   ```",
        "<!-- smaller: -n 5 => -n 1 -->\n```bash\ntrue -n 7\n```",
        "<!-- fails: it should -->\n```bash\ntrue\n```",
        "<!-- notrun: a typo -->\n```bash\ntrue\n```",
    ],
)
def test_a_broken_page_is_caught(block, tmp_path, shipped_server):
    with pytest.raises(AssertionError):
        follow(f"```text\nshown\n```\n\n{block}\n", tmp_path, shipped_server)


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", LINKED, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    links = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", re.sub("`[^`]*`", "", prose(page)))
    for file, anchor in links:
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\((docs/[\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {f"docs/{page.name}" for page in PAGES[1:]}


def test_every_flag_that_the_manual_names_exists():
    commands = typer.main.get_command(cli).commands.values()
    known = {flag for c in commands for p in c.params for flag in (*p.opts, *p.secondary_opts)}
    named = {
        (page.name, flag)
        for page in PAGES
        for flag in re.findall(r"`(?:[a-z]+ [^`\n]*)??(--[a-z-]+)", prose(page))
    }
    assert {each for each in named if each[1] not in known | OTHER_TOOLS} == set()


@pytest.mark.parametrize("folder", SHIPPED, ids=lambda folder: folder.name)
def test_a_shipped_models_errors_are_its_cards(folder):
    table = (ROOT / "docs" / "models.md").read_text()
    [row] = re.findall(rf"(?m)^\| `{folder.name}` \|.*\| (\S+) \| (\S+) \|$", table)
    measured = json.loads((folder / "manifest.json").read_text())["errors"]["test"]
    assert list(map(float, row)) == [float(f"{measured[k]:.2g}") for k in ("relative_l2", "worst")]


def test_the_summaries_show_the_stored_results():
    stale = [
        p.name for p, text in summary.pages(catalogue.RESULTS).items() if p.read_text() != text
    ]
    assert stale == [], "Run `python -m benchmarks --no-measure`."
