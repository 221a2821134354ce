"""scikit-learn's pipelines, whose first and last nodes only ONNX Runtime has."""

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_wine
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from ort_sessions import compiled, session_of


@pytest.mark.parametrize(
    "steps",
    [
        [SimpleImputer(), StandardScaler()],
        [make_column_transformer((StandardScaler(), list(range(7))), (Normalizer(), list(range(7, 13))))],
    ],
)
def test_the_network_of_a_pipeline_runs_on_ridgeline(steps, tmp_path, capfd):
    x, y = load_wine(return_X_y=True)
    x = x.astype(np.float32)
    pipeline = make_pipeline(*steps, MLPClassifier((32, 16), tol=0.01, random_state=0)).fit(x, y)
    model = tmp_path / "pipeline.onnx"
    onnx.save(to_onnx(pipeline, x[:1]), model)
    session = session_of(model, log_level=1)
    assert "as 1 engines" in capfd.readouterr().err
    for count in (1, 7, len(x)):
        labels, shares = session.run(None, {"X": x[:count]})
        assert np.array_equal(labels, pipeline.predict(x[:count]))
        assert np.allclose(
            [list(row.values()) for row in shares], pipeline.predict_proba(x[:count]), atol=1e-5
        )
    if len(steps) == 2:
        operators = compiled(model)[1]
        assert operators.count("EPContext") == 1 and not {"MatMul", "Gemm"} & set(operators)
