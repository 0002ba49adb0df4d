import numpy as np
import pytest

from tests.graphs import ROOT, python


def test_batch_inference_on_two_dask_workers(tmp_path):
    pytest.importorskip("distributed")
    import flexdelegate

    model = ROOT / "flexdelegate" / "demo_lstm.tflite"
    run = flexdelegate.Interpreter(model, lower=False).get_signature_runner()
    width = run.get_input_details()["readings"]["shape"][-1]
    readings = np.random.default_rng(0).random((100, 12, width), np.float32)
    np.save(tmp_path / "in.npy", readings)
    script = "import runpy, sys; runpy.run_path('examples/cluster.py', run_name='__main__')"
    python(script, model, tmp_path / "in.npy", tmp_path / "out.npz")
    with np.load(tmp_path / "out.npz") as got:
        for name, want in run(readings=readings).items():
            np.testing.assert_allclose(got[name], want, atol=1e-5)
