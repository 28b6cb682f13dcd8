import pytest
from numpy.testing import assert_allclose

from tests.learning.fields import PAIRS
from tests.learning.stopping import stopped_at


@pytest.mark.parametrize(("options", "step"), [({"iterations": 15}, 13), ({"epochs": 4, "batch": 3}, 3)])
def test_training_resumes_on_the_gpu(launches, tmp_path, options, step):
    model, data, path = PAIRS.model(), PAIRS.data(5), tmp_path / "run.ckpt"
    options = {"method": "camel", "l2": 1.0, "backend": "cuda", **options}
    with stopped_at(step):
        model.fit(data, checkpoint=path, **options)
    fits = model.fit(data, checkpoint=path, resume=True, **options), model.fit(data, **options)
    assert launches
    assert_allclose(*(own.history[0]["curve"] for own in fits), rtol=1e-6)
