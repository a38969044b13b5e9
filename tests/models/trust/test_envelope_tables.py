import numpy as np
import pytest
import torch

from models.trust.envelopes import MOST_ROUNDING, Envelope


@pytest.mark.parametrize(("limit", "dtype"), [(1.0, torch.float16), (1e-3, torch.float32)])
def test_a_table_is_halved_only_if_no_distance_moves_much(limit, dtype):
    fields = torch.randn(60, 500, generator=torch.Generator().manual_seed(0))
    envelope = Envelope.of(fields[:40], 1e-3)
    table = envelope.table(np.full(3, limit))
    exact, stored = (e.misses(fields).norm(dim=2) for e in (envelope, Envelope.from_table(table)))
    assert table.dtype == dtype
    assert (stored - exact).abs().max() <= MOST_ROUNDING * limit
