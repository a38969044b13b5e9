import contextlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.data_options import Data, with_layout
from app.cli.loading import lasting_imports
from app.cli.options import Overwrite, picture_path
from data_gen.errors import FormatError, InputError

if TYPE_CHECKING:
    from data_gen.formats import FileDataset, Layout
    from data_gen.formats.readers.contents import Contents


@with_layout
def command(
    paths: Data,
    layout: "Layout",
    model: Annotated[
        str | None, typer.Option(help="Show the inputs that this model would find in the file.")
    ] = None,
    picture: Annotated[
        Path | None,
        typer.Option("-o", "--picture", dir_okay=False, help="By default FILE.png, here."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Show how data is understood. Checks every value and draws one sample.

    For a shipped model's name or a bundle folder, print the model card.
    """
    with lasting_imports():
        from data_gen.formats import Unnamed, open_dataset
        from models.bundles.bundle import MANIFEST, SHIPPED, Bundle, bundle_folders, find_bundle
        from models.bundles.listing import card_with_versions
        from models.inference.batch_prediction import bundle_data

    file = paths[0]
    if (file / MANIFEST).is_file() or (str(file) in bundle_folders(SHIPPED) and not file.exists()):
        typer.echo(json.dumps(card_with_versions(find_bundle(file)), indent=1))
        return
    picture = picture_path(
        picture, file.resolve().stem, overwrite, [p for p in paths if p.is_file()]
    )
    if model:
        data = bundle_data(Bundle.load(find_bundle(model)), paths, layout, with_outputs=False)
    else:
        try:
            data = open_dataset(paths, layout)
        except Unnamed as unnamed:
            _list(paths, unnamed.contents, layout, picture, as_json)
            return
    with data:
        if not as_json:
            typer.echo("\n".join(data.describe()))
        ranges = _ranges(data)
        _draw(data, picture)
    if as_json:
        facts = {"signature": data.signature.model_dump(mode="json"), "read_from": data.origins}
        typer.echo(
            json.dumps(data.provenance | facts | {"ranges": ranges, "picture": str(picture)})
        )
        return
    chosen = {variable.name for variable in data.signature.inputs if variable.choices}
    spans = (f"{n} {low:.4g} to {high:.4g}" for n, (low, high) in ranges.items() if n not in chosen)
    typer.echo(f"ranges   {'; '.join(spans)}\npicture  {picture}")


def _draw(data: "FileDataset", picture: Path) -> None:
    from models.workflows.plots import draw_sample

    draw_sample(data.signature, {name: v[0] for name, v in data.read(0, 1).items()}, picture)


def _list(
    paths: list[Path], contents: "Contents", layout: "Layout", picture: Path, as_json: bool
) -> None:
    """All that can be shown of a file before its inputs and outputs are named."""
    from data_gen.formats import open_dataset

    drawn = None
    names = sorted(contents.candidates(), key=lambda n: (n in contents.tags, -contents[n].size))[:8]
    # Any roles will do for a picture. Arrays that cannot be read together go without one.
    guess = layout.replace(inputs=names[1:], outputs=names[:1])
    with contextlib.suppress(FormatError, InputError), open_dataset(paths, guess) as data:
        _draw(data, picture)
        drawn = str(picture)
    shapes = {name: list(stored.shape) for name, stored in contents.shown().items()}
    if as_json:
        typer.echo(json.dumps(contents.provenance | {"arrays": shapes, "picture": drawn}))
        return
    lines = [f"{paths[0].name}: {contents.kind}"]
    lines += [f"array    {name} {shape} {contents[name].dtype}" for name, shape in shapes.items()]
    lines += [f"not read {name}: {what}" for name, what in contents.unreadable.items()]
    lines += [f"picture  {drawn}"] if drawn else []
    typer.echo("\n".join([*lines, "Say which arrays to use with --inputs and --outputs."]))


def _ranges(data: "FileDataset") -> dict[str, tuple[float, float]]:
    import numpy as np

    from app.cli.progress import progress_bar

    ranges: dict[str, tuple[float, float]] = {}
    done = 0
    with progress_bar("checking") as report:
        for chunk in data.chunks():
            for name, values in chunk.items():
                ends = (*ranges.get(name, ()), float(np.nanmin(values)), float(np.nanmax(values)))
                ranges[name] = (min(ends), max(ends))
            done += len(values)
            report(done / len(data))
    return ranges
