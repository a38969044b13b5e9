"""A folder's versions, as `fieldcast inspect` and the server show them."""

from pathlib import Path
from typing import Any

from models.bundles.bundle import Bundle
from models.bundles.card import model_card
from models.bundles.history import kept_versions


def version_list(folder: Path) -> list[dict[str, Any]]:
    """Newest first, as JSON values."""
    return [
        {
            "version": kept.version,
            "current": kept.current,
            "saved": kept.saved.isoformat(),
            "architecture": kept.manifest.architecture.name,
            "steps": kept.manifest.training.get("steps"),
            "median_error": kept.manifest.errors.get("calibration", {}).get("median"),
        }
        for kept in kept_versions(folder)
    ]


def card_with_versions(folder: Path) -> dict[str, Any]:
    return model_card(Bundle.load(folder)) | {"versions": version_list(folder)}
