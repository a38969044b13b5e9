"""`fieldcast discover`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.data_options import Data, with_layout
from app.cli.loading import lasting_imports
from app.cli.options import Overwrite

if TYPE_CHECKING:
    from data_gen.formats import Layout

Texts = list[str] | None


@with_layout
def command(
    layout: "Layout",
    data: Data,
    output: Annotated[
        Path, typer.Option("--output", "-o", file_okay=False, help="For the model and the report.")
    ],
    method: Annotated[
        str, typer.Option(help="auto, weak, pde-find, dl-pde, pde-net, autoencoder or ude.")
    ] = "auto",
    known: Annotated[
        Texts, typer.Option(metavar="TERMS", help="Terms that are there: 'x_t = 1.3*x; y_t = y'.")
    ] = None,
    term: Annotated[
        Texts, typer.Option("--term", metavar="TERM", help="A further term to try: 'sin(u)'.")
    ] = None,
    default_terms: Annotated[bool, typer.Option(help="Try the usual terms too.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Find the equation behind measurements, and save it as a model."""
    with lasting_imports():
        from models.bundles.stored import MANIFEST
        from models.workflows.discover.bundling import bound_text
        from models.workflows.discover.flow import REPORT, Request, discover_and_save, method_named
        from models.workflows.discover.library import Hints
        from models.workflows.discover.reading import read

    hints = Hints(term or (), known or (), default_terms)
    request = Request(hints, method_named(method), output, overwrite)
    source = read(data, layout, scattered=request.method == "dl-pde")
    typer.echo(f"{source.title}: {'; '.join(source.lines[:8])}", err=as_json)
    outcome, bundle = discover_and_save(source, request)
    if as_json:
        places = {"model": str(output) if bundle else None, "report": str(output / REPORT)}
        typer.echo(json.dumps(outcome.as_json() | places, indent=1))
        return
    lines = [f"Method: {outcome.method}", *(f"\n    {line}" for line in outcome.equation_lines())]
    lines += ["", outcome.judgement(), *outcome.cautions(), *outcome.remarks()]
    if bundle:
        lines += [bound_text(bundle), f"Saved {output}."]
    else:
        earlier = f" The one in {output} is an earlier one." * (output / MANIFEST).exists()
        lines.append(f"No model was saved.{earlier}")
    typer.echo("\n".join([*lines, f"Report: {output / REPORT}"]))
