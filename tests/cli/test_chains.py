"""A network's stem and its bottlenecks as one kernel each, on Hopper."""

import numpy as np
import pytest
from onnx import helper

from harness import open_sizes, save_samples
from test_int8 import Example

pytestmark = pytest.mark.parametrize("device", ["cuda"], indirect=True)


def bottlenecks(folder):
    rng = np.random.default_rng(0)
    nodes, weights = [], {}

    def add(op, inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes)}"], f"n{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    def conv(x, inputs, outputs, side=1, stride=1):
        name = f"w{len(weights)}"
        weights[name] = rng.normal(0, 1 / side / np.sqrt(inputs), (outputs, inputs, side, side))
        return add("Conv", [x, name], pads=[side // 2] * 4, strides=[stride] * 2)

    x = add("Relu", [conv("x", 3, 64, 7, 2)])
    x = add("MaxPool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for channels in (64, 256):
        narrow = add("Relu", [conv(add("Relu", [conv(x, channels, 64)]), 64, 64, 3)])
        x = add("Relu", [add("Add", [conv(narrow, 64, 256), x if channels == 256 else conv(x, 64, 256)])])
    conv(x, 256, 8, 3)
    nodes[-1].output[0] = "y"
    net = Example(folder, nodes, weights, lambda rng: rng.normal(size=(2, 3, 50, 61)), count=8)
    net.device = "cuda"
    return net


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(("precision", "loss"), [("fp16", 3e-3), ("int8", 0.06)])
def test_they_keep_the_loss_and_pass_a_nan_on(ridgeline, device, precision, loss, is_open, tmp_path):
    net = bottlenecks(tmp_path)
    if is_open:
        open_sizes(net.model, lambda axis: axis != 1)
    route = "--route=-fuse_chains=on -select=measure"
    built = net.compile(ridgeline, "build", "--precision", precision, "--no-guard", route).json
    if built["device"]["architecture"] != "sm_90":
        pytest.skip("only Hopper has these kernels")
    layers = ridgeline("inspect", net.engine, "--json").json["layers"]
    providers = [layer["tactic"].split(":")[0] for layer in layers]
    assert (providers[0], providers.count("chain")) == ("stem", 2)
    assert net.loss(ridgeline) < loss

    x = net.unseen[0]["x"].copy()
    x[1, 2, 30, 30] = np.nan
    data = save_samples(tmp_path / "nan", [{"x": x}])
    ridgeline("run", net.engine, "--data", data, "--out", tmp_path / "out")
    assert np.isnan(np.load(tmp_path / "out/sample_0/output_0.npy")[1, :, 7, 7]).all()
