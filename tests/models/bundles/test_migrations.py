"""Format 1 left some things to be read from names and from stand-in values."""

import json
from pathlib import Path

import pytest

from data_gen.equations import EQUATIONS
from models.bundles.manifest import Manifest
from models.bundles.migrations import migrate

STORED = Path(__file__).parents[2] / "stored" / "format-1" / "bundles"


def fields_of(name):
    return json.loads((STORED / name / "manifest.json").read_bytes())


def signature_of(fields):
    return Manifest.model_validate(migrate(fields)).signature


def test_a_unit_domain_is_known_only_from_an_equation():
    assert all(axis.located for axis in signature_of(fields_of("fno")).space)
    fields = fields_of("fno-own-data")
    fields["signature"]["axes"][-1]["stop"] = 2.5
    assert [axis.located for axis in signature_of(fields).space] == [False, True]


@pytest.mark.parametrize(
    ("equation", "interval", "timed"), [(True, 1.0, True), (False, 1.0, False), (False, 0.5, True)]
)
def test_a_unit_interval_is_known_only_from_an_equation(equation, interval, timed):
    fields = fields_of("hybrid") | ({} if equation else {"equation": None})
    fields["signature"]["rollout"]["interval"] = interval
    assert signature_of(fields).rollout.timed == timed


def test_past_frames_that_were_known_by_name_become_a_rollout():
    today = EQUATIONS["navier-stokes-history"]().signature
    fields = fields_of("hybrid") | {"signature": today.model_dump(mode="json") | {"rollout": None}}
    assert signature_of(fields) == today
    fields["signature"]["inputs"][0]["name"] = "past"
    assert signature_of(fields).rollout is None
