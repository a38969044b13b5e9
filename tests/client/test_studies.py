import numpy as np
import pytest
from fieldcast_client import InputError, Study


def test_a_study_takes_arrays_and_gives_its_numbers_and_report(client, tmp_path):
    rows = {"p": np.linspace(-0.2, 0.2, 5), "q": np.full(5, 0.1)}
    asked = {"quantity": {"top": "max(u)"}, "fallback": "none"}
    study = client.study("uncertainty", "scalars", table={"p": rows["p"]}, base={"q": 0.1}, **asked)
    peaks = client.model("scalars").predict(rows, fallback="none")["u"].max(1)
    assert study.result()["results"]["top"]["mean"] == pytest.approx(peaks.mean(), rel=1e-5)
    again = client.job(study.id)
    assert isinstance(again, Study)
    assert "<h1>" in again.download(tmp_path / "report.html").read_text()


def test_a_range_may_be_a_pair_and_a_bad_one_is_an_input_error(client):
    vary = {"p": (np.float32(0), 0.5), "q": 0.1}
    study = client.study("suggest", "scalars", vary=vary, n=np.int64(3))
    assert [0 <= run["p"] <= 0.5 for run in study.result()["results"]] == [True] * 3
    with pytest.raises(InputError, match="LOW < HIGH"):
        client.study("uncertainty", "scalars", vary={"p": (1, 0)})
