"""Plugins from Python. One stays loaded, so each use has a process of its own."""

import os
import subprocess
import sys

import numpy as np

from harness import rel_l2
from plugin_libraries import EXAMPLE, compile_plugin, snake, snake_model


def test_a_keyword_a_call_and_a_repository_each_load_one(tmp_path):
    def run(code):
        env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-c", f"import numpy as np, ridgeline\nx = np.load('x.npy')\n{code}"]
        return subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, check=False
        ).stderr

    x = np.random.default_rng(0).normal(size=(2, 4, 9)).astype(np.float32)
    np.save(tmp_path / "x.npy", x)
    snake_model(tmp_path / "m.onnx", x)
    library = compile_plugin(EXAMPLE, tmp_path / "example.so")

    said = run("ridgeline.build('m.onnx', device='cpu', plugin='example.so').save('m.engine')")
    assert (tmp_path / "m.engine").exists(), said
    assert "InputError: the engine cannot run, since it needs the plugin 'example'" in run(
        "ridgeline.Engine('m.engine')"
    )
    said = run(
        "ridgeline.load_plugin('example.so')\n"
        "np.save('opened', ridgeline.Engine('m.engine')(x))\n"
        "tuned = ridgeline.tune('m.onnx', tolerance=0.01, device='cpu', routes='-plugin_kernels=*')\n"
        "np.save('tuned', tuned(x))"
    )
    for name in ("opened", "tuned"):
        assert rel_l2(np.load(tmp_path / f"{name}.npy"), snake(x)) < 1e-5, said
    run("import ridgeline.triton\nridgeline.triton.write_model('m.engine', 'models', plugins=['example.so'])")
    assert (tmp_path / "models/m/1/plugins/0.so").read_bytes() == library.read_bytes()
