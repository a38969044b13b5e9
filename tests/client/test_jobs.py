import fieldcast_client as fc
import h5py
import numpy as np
import pytest


def test_a_file_goes_in_and_its_predictions_come_out(client, url, tmp_path):
    model = client.model("plane")
    a = np.stack([model.example(seed)["a"] for seed in range(3)])
    np.savez(tmp_path / "rock.npz", coefficient=a, notes=a + 1)
    layout = {"inputs": "coefficient", "ignore": "notes"}
    job = client.submit("plane", tmp_path / "rock.npz", layout=layout).wait()
    assert job.id in [each.id for each in client.jobs("succeeded")]
    with pytest.raises(fc.NotFoundError):
        fc.Client(url, "second-key").job(job.id)

    assert job.cancel().status == "succeeded"
    path = client.job(job.id).download(tmp_path / "result.h5")
    with h5py.File(path) as file:
        np.testing.assert_allclose(file["u"][:], model.predict(a)["u"], rtol=1e-4, atol=1e-6)
    with pytest.raises(FileExistsError):
        job.download(path)

    job.delete()
    with pytest.raises(fc.NotFoundError):
        job.download(path, overwrite=True)
    assert h5py.is_hdf5(path)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["result.h5", "rock.npz"]


def test_a_job_can_be_waited_for_and_cancelled(client, tmp_path):
    h0 = np.zeros((20_000, 12))
    job = client.submit("waves", {"h0": h0}, steps=1000, fallback="none")
    with pytest.raises(TimeoutError):
        job.wait(timeout=0)
    with pytest.raises(fc.ConflictError):
        job.download(tmp_path / "early.h5")
    with pytest.raises(fc.JobError, match="cancelled"):
        job.cancel().wait()


def test_a_file_that_cannot_be_read_is_refused(client, tmp_path):
    (tmp_path / "notes.txt").write_text("not an array")
    with pytest.raises(fc.InputError):
        client.submit("plane", tmp_path / "notes.txt")
