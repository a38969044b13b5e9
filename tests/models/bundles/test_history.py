"""A bundle's folder keeps its versions, and no writer loses one."""

import errno
import itertools
import json
import os
import random
import shutil
import threading
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

from app.cli.main import cli
from data_gen.errors import BundleError, InputError
from data_gen.files import Occupied
from data_gen.signature import Axis, Signature, Variable
from models.architectures.fno import FNO
from models.bundles import history
from models.bundles.bundle import MANIFEST, Bundle, bundle_folders
from models.bundles.destination import writing_bundle
from models.bundles.history import UnknownVersion, kept_versions, prune, roll_back
from models.bundles.listing import card_with_versions
from models.bundles.manifest import Manifest, Named

FORMAT_1 = Path(__file__).parents[2] / "stored" / "format-1" / "bundles" / "fno"


def model(seed, inputs="k", output="p", grid=(12,), components=()):
    space = tuple(Axis(name=name, size=size) for name, size in zip("xy", grid, strict=False))
    extra = tuple(Axis(name="c", kind="component", size=size) for size in components)
    signature = Signature(
        axes=extra + space,
        inputs=tuple(Variable(name=name, axes=[a.name for a in space]) for name in inputs),
        outputs=(Variable(name=output, axes=[a.name for a in extra + space]),),
    )
    architecture = FNO(width=2, modes=2, layers=1, head=2)
    torch.manual_seed(seed)
    manifest = Manifest(signature=signature, architecture=Named.of(architecture))
    examples = {name: torch.rand(1, *grid).numpy() for name in inputs}
    return Bundle(manifest, architecture.build(signature, None), examples)


def saved(folder, *seeds):
    bundles = [model(seed) for seed in seeds]
    for bundle in bundles:
        bundle.save(folder)
    return [bundle.version for bundle in bundles]


def listed(folder):
    return [kept.version for kept in kept_versions(folder)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def command(*words):
    return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False).output


def test_every_version_still_gives_its_own_answer(tmp_path):
    versions, inputs = saved(tmp_path / "m", 1, 2, 3), {"k": torch.rand(1, 12)}
    for seed, version in enumerate(versions, 1):
        loaded = Bundle.load(tmp_path / "m", version)
        assert loaded.version == version
        assert torch.equal(loaded.surrogate(inputs)["p"], model(seed).surrogate(inputs)["p"])
    shown = json.loads(json.dumps(card_with_versions(tmp_path / "m")))["versions"]
    assert [each["version"] for each in shown] == versions[::-1]
    assert [each["current"] for each in shown] == [True, False, False]
    assert list(bundle_folders(tmp_path)) == ["m"]


@pytest.mark.parametrize("version", ["0" * 12, "", "log", "../manifest", "a\0b", "x" * 5000])
def test_an_unknown_version_names_the_kept_ones(tmp_path, version):
    _, second = saved(tmp_path, 1, 2)
    with pytest.raises(UnknownVersion, match=second):
        Bundle.load(tmp_path, version)


def test_a_bundle_of_format_1_comes_back_byte_for_byte(tmp_path):
    folder = Path(shutil.copytree(FORMAT_1, tmp_path / "m"))
    before, bundle = contents(folder), Bundle.load(folder)
    bundle.surrogate.output_scaling.mean += 1
    bundle.save(folder)
    assert len(listed(folder)) == 2
    command("rollback", folder)
    command("prune", folder, "--keep", 0)
    assert contents(folder) == before


def test_rollback_goes_to_what_was_current_before(tmp_path):
    first, second, bad = saved(tmp_path, 1, 2, 3)
    assert f"now at version {second}. To undo that" in command("rollback", tmp_path)
    (worse,) = saved(tmp_path, 4)
    assert roll_back(tmp_path) == (worse, second)
    assert roll_back(tmp_path) == (second, first)
    with pytest.raises(BundleError, match="no version from before"):
        roll_back(tmp_path)
    command("rollback", tmp_path, bad)
    prune(tmp_path, None, [second])
    assert roll_back(tmp_path) == (bad, first)


def test_rollback_mends_a_damaged_manifest_and_refuses_damaged_weights(tmp_path):
    first, second = saved(tmp_path, 1, 2)
    checksum = Bundle.load(tmp_path).manifest.checksum
    (tmp_path / MANIFEST).write_text("{")
    assert roll_back(tmp_path, first) == (None, first)
    (tmp_path / f"weights-{checksum[:12]}.safetensors").write_bytes(b"")
    with pytest.raises(BundleError, match="checksum"):
        roll_back(tmp_path, second)
    assert Bundle.load(tmp_path).version == first


def test_prune_deletes_only_what_it_is_asked_to_and_only_its_own_files(tmp_path):
    theirs = [tmp_path / name for name in ("weights-backup.safetensors", "versions/notes.json")]
    theirs.append(tmp_path / f"weights-{'0' * 12}.safetensors")
    (tmp_path / "versions").mkdir()
    for path in theirs:
        path.write_text("mine")
    first, second, third = saved(tmp_path, 1, 2, 3)
    described = Bundle.load(tmp_path)  # It shares the third's weights.
    described.manifest = described.manifest.replace(description="Better.")
    described.save(tmp_path)
    for words, cause in [((), "--keep"), ((first, described.version), "not current")]:
        with pytest.raises(InputError, match=cause):
            command("prune", tmp_path, *words)
    assert command("prune", tmp_path, "--keep", 1) == f"Deleted {second}, {first}.\n"
    assert prune(tmp_path, 0) == [third]
    assert listed(tmp_path) == [Bundle.load(tmp_path).version] == [described.version]
    assert len(contents(tmp_path)) == 2 + len(theirs)
    assert all(path.read_text() == "mine" for path in theirs)


@pytest.mark.parametrize("name", ["rollback", "prune"])
def test_a_shipped_model_is_never_changed(name):
    with pytest.raises(InputError, match="shipped"):
        command(name, "burgers-fno", "0" * 12)


@pytest.mark.parametrize("change", [{"inputs": "kf"}, {"grid": (20,)}], ids=str)
def test_retraining_may_add_an_input_or_change_the_grid(tmp_path, change):
    saved(tmp_path, 1)
    model(2, **change).save(tmp_path)
    assert len(listed(tmp_path)) == 2


@pytest.mark.parametrize(
    "change", [{"inputs": "f"}, {"output": "u"}, {"grid": (8, 8)}, {"components": (2,)}], ids=str
)
def test_an_unrelated_model_needs_overwrite_and_even_then_is_kept(tmp_path, change):
    (first,) = saved(tmp_path, 1)
    before, other = contents(tmp_path), model(2, **change)
    with pytest.raises(Occupied, match=r"another model \(k -> p on 12 nodes\).*--overwrite"):
        other.save(tmp_path)
    assert contents(tmp_path) == before
    with writing_bundle(tmp_path, overwrite=True) as destination:
        other.save(destination)
    assert roll_back(tmp_path) == (other.version, first)


def test_another_programs_manifest_needs_overwrite_and_even_then_is_kept(tmp_path):
    (tmp_path / MANIFEST).write_text('{"name": "my web app"}')
    with pytest.raises(Occupied, match="another program's"):
        model(1).save(tmp_path)
    with writing_bundle(tmp_path, overwrite=True) as destination:
        model(1).save(destination)
    assert b'{"name": "my web app"}' in contents(tmp_path).values()


@pytest.mark.parametrize("earlier", [(1,), (1, 2)], ids=["no history", "history"])
@pytest.mark.parametrize(
    "failure", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()], ids=repr
)
def test_a_failure_at_any_write_loses_nothing(tmp_path, monkeypatch, earlier, failure):
    sync = os.fsync
    for allowed in itertools.count():
        folder = tmp_path / str(allowed)
        versions, room = saved(folder, *earlier), iter(range(allowed))

        def filling(descriptor, room=room):
            if next(room, None) is None:
                raise failure
            sync(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", filling)
            try:
                saved(folder, 9)
                break
            except type(failure):
                pass
        assert Bundle.load(folder).version == versions[-1]
        assert listed(folder) == versions[::-1]
        assert len(list(folder.glob("*weights*"))) == len(earlier)
        (later,) = saved(folder, 10)
        assert roll_back(folder) == (later, versions[-1])
    assert allowed >= 4


def test_prune_needs_no_room(tmp_path, monkeypatch):
    first, *_ = saved(tmp_path, 1, 2, 3)
    monkeypatch.setattr(history, "write_atomically", None)
    assert prune(tmp_path, 1) == [first]


def test_a_reader_always_finds_a_whole_version(tmp_path):
    versions = saved(tmp_path, 1, 2)

    def switch():
        for version in versions * 15:
            roll_back(tmp_path, version)

    writer = threading.Thread(target=switch)
    writer.start()
    while writer.is_alive():
        assert history.read_version(tmp_path).head.version in versions
        assert listed(tmp_path) == versions[::-1]
    assert Bundle.load(tmp_path).version == versions[-1]


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_commands_keeps_exactly_what_was_not_pruned(tmp_path, seed):
    rng = random.Random(seed)
    kept = saved(tmp_path, 0)
    current = kept[0]
    for action in rng.choices(["save", "rollback", "prune"], [3, 2, 1], k=20):
        if action == "save":
            (version,) = saved(tmp_path, rng.randrange(6))
            if version != current:
                current, kept = version, [version, *(v for v in kept if v != version)]
        elif action == "rollback":
            current = rng.choice(kept)
            roll_back(tmp_path, current)
        else:
            prune(tmp_path, keep := rng.randrange(3))
            doomed = [v for v in kept if v != current][keep:]
            kept = [v for v in kept if v not in doomed]
        assert listed(tmp_path) == kept
        assert history.read_version(tmp_path).head.version == current
        assert len(list(tmp_path.glob("weights-*"))) == len(kept)
    assert [Bundle.load(tmp_path, version).version for version in kept] == kept
