"""The execution provider, through ONNX Runtime's own API."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node, make_tensor_value_info

import ridgeline
from harness import reference_outputs, rel_l2, save_model, save_samples
from ort_sessions import NAME, compiled, session_of
from tools.shell import BUILD, ROOT

X = make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 16])
WEIGHTS = {f"w{k}": np.random.default_rng(k).standard_normal((16, 16), np.float32) / 4 for k in range(2)}
NETWORK = [make_node("MatMul", ["x", "w0"], ["h"]), make_node("Tanh", ["h"], ["y"])]


def rows(count):
    return {"x": np.random.default_rng(count).standard_normal((count, 16), np.float32)}


def assert_agrees(session, model, feed, tolerance=1e-5):
    for got, want in zip(session.run(None, feed), reference_outputs(model, feed), strict=True):
        assert got.dtype == want.dtype and rel_l2(got, want) <= tolerance


def foreign(source, target):
    """A node that only ONNX Runtime has."""
    return make_node("Scaler", [source], [target], domain="ai.onnx.ml", offset=[0.5], scale=[2.0])


@pytest.fixture
def network(tmp_path):
    return save_model(tmp_path / "model.onnx", NETWORK, [X], ["y"], {"w0": WEIGHTS["w0"]})


@pytest.fixture
def split(tmp_path):
    """Two parts, with a tensor that passes around the node between them."""
    nodes = [
        make_node("MatMul", ["x", "w0"], ["a"]),
        foreign("a", "b"),
        make_node("MatMul", ["b", "w1"], ["c"]),
        make_node("Add", ["c", "a"], ["y"]),
    ]
    return save_model(tmp_path / "model.onnx", nodes, [X], ["y", "a"], WEIGHTS)


def test_one_engine_serves_every_shape_and_thread(network, device):
    session, operators = compiled(network, {"device": device})
    assert operators == ["EPContext"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda count: assert_agrees(session, network, rows(count)), [*range(24), 300]))


def test_what_is_not_supported_stays_with_onnx_runtime(split, device, capfd):
    session, operators = compiled(split, {"device": device}, log_level=1)
    assert sorted(operators) == ["EPContext", "EPContext", "Scaler"]
    assert "ai.onnx.ml.Scaler of opset 1 is not supported" in capfd.readouterr().err
    assert_agrees(session, split, rows(5))


def test_no_sliver_is_taken_and_weights_stay_with_their_reader(tmp_path):
    nodes = [
        make_node("DequantizeLinear", ["q", "scale"], ["w"]),
        make_node("Relu", ["x"], ["a"]),
        foreign("a", "b"),
        make_node("MatMul", ["b", "w"], ["c"]),
        foreign("c", "d"),
        make_node("Tanh", ["d"], ["y"]),
    ]
    weights = {"q": (WEIGHTS["w0"] * 100).astype(np.int8), "scale": np.float32(0.001)}
    model = save_model(tmp_path / "model.onnx", nodes, [X], ["y"], weights)
    session, operators = compiled(model)
    assert sorted(operators) == ["EPContext", "Relu", "Scaler", "Scaler", "Tanh"]
    assert_agrees(session, model, rows(3))


def test_a_node_that_a_build_refuses_is_handed_back_with_the_reason(tmp_path, capfd):
    nodes = [
        make_node("MatMul", ["x", "w0"], ["a"]),
        make_node("Dropout", ["a", "ratio", "training"], ["b"], name="odd\x1b[2J"),
        make_node("MatMul", ["b", "w1"], ["y"]),
    ]
    inputs = [X, make_tensor_value_info("training", TensorProto.BOOL, [])]
    model = save_model(tmp_path / "model.onnx", nodes, inputs, ["y"], {**WEIGHTS, "ratio": np.float32(0)})
    proto = onnx.load(model)
    proto.graph.node[1].output.append("mask")  # or else ONNX Runtime removes the node
    proto.graph.output.append(make_tensor_value_info("mask", TensorProto.BOOL, None))
    onnx.save(proto, model)
    session, operators = compiled(model)
    assert sorted(operators) == ["Dropout", "EPContext", "EPContext"]
    log = capfd.readouterr().err
    assert r"Node 'odd\x1b[2J' is handed back to ONNX Runtime" in log and "training" in log
    assert_agrees(session, model, {**rows(2), "training": np.array(True)})


def test_a_part_whose_input_has_no_known_rank_follows_the_calls(tmp_path, device, capfd):
    nodes = [
        make_node("MatMul", ["x", "w0"], ["a"]),
        foreign("a", "b"),
        make_node("Reshape", ["b", "shape"], ["c"]),
        foreign("c", "d"),
        make_node("MatMul", ["d", "w1"], ["e"]),
        make_node("Softmax", ["e"], ["y"], axis=0),
    ]
    inputs = [X, make_tensor_value_info("shape", TensorProto.INT64, ["rank"])]
    model = save_model(tmp_path / "model.onnx", nodes, inputs, ["y"], WEIGHTS)
    session = session_of(model, {"device": device}, log_level=1)
    assert "takes 3 of 6 nodes, as 2 engines" in capfd.readouterr().err
    for count, shape in ((6, [6, 16]), (6, [2, 3, 16]), (1, [16]), (20, [5, 4, 16]), (2, [2, 16])):
        assert_agrees(session, model, {**rows(count), "shape": np.array(shape)})
    # A stored engine could not be built again.
    assert compiled(model)[1].count("EPContext") == 1


def test_a_stale_shape_between_two_parts_is_only_a_hint(split, device):
    model = onnx.load(split)
    model.graph.value_info.append(make_tensor_value_info("b", TensorProto.FLOAT, [1, 16]))
    onnx.save(model, split)
    session = session_of(split, {"device": device})
    for count in (1, 5, 3):
        assert_agrees(session, split, rows(count))


def test_grouped_attention_is_taken_with_the_defaults_that_onnx_runtime_fills_in(tmp_path, device, capfd):
    attention = make_node(
        "GroupQueryAttention",
        ["x", "k", "k", "past", "past", "lengths", "total"],
        ["y", "keys", "values"],
        domain="com.microsoft",
        num_heads=2,
        kv_num_heads=1,
    )
    inputs = [
        make_tensor_value_info("x", TensorProto.FLOAT, ["B", "S", 32]),
        make_tensor_value_info("k", TensorProto.FLOAT, ["B", "S", 16]),
        make_tensor_value_info("past", TensorProto.FLOAT, ["B", 1, "P", 16]),
        make_tensor_value_info("lengths", TensorProto.INT32, ["B"]),
        make_tensor_value_info("total", TensorProto.INT32, []),
    ]
    model = save_model(tmp_path / "model.onnx", [attention], inputs, ["y"])
    session = session_of(model, {"device": device}, log_level=1)
    assert "takes 1 of 1 nodes" in capfd.readouterr().err
    x = np.random.default_rng(0).standard_normal((1, 4, 32), np.float32)
    feed = {"x": x[:, :1], "k": x[:, 1:2, :16], "past": x[None, :, 1:, 16:]}
    assert_agrees(session, model, {**feed, "lengths": np.int32([3]), "total": np.array(4, np.int32)})


def test_branches_and_sizes_that_depend_on_values(tmp_path, device):
    def branch(weight):
        output = make_tensor_value_info(f"by_{weight}", TensorProto.FLOAT, None)
        return helper.make_graph([make_node("MatMul", ["x", weight], [output.name])], weight, [], [output])

    nodes = [
        make_node("If", ["first"], ["a"], then_branch=branch("w0"), else_branch=branch("w1")),
        make_node("Relu", ["a"], ["b"]),
        make_node("NonZero", ["b"], ["y"]),
    ]
    inputs = [X, make_tensor_value_info("first", TensorProto.BOOL, [])]
    model = save_model(tmp_path / "model.onnx", nodes, inputs, ["y", "b"], WEIGHTS)
    session, operators = compiled(model, {"device": device})
    assert operators == ["EPContext"]
    for first in (True, False):
        assert_agrees(session, model, {**rows(4), "first": np.array(first)})


def test_a_bad_call_fails_alone(tmp_path, device):
    ids = make_tensor_value_info("ids", TensorProto.INT64, ["n"])
    model = save_model(
        tmp_path / "model.onnx", [make_node("Gather", ["w0", "ids"], ["y"])], [ids], ["y"], WEIGHTS
    )
    session = session_of(model, {"device": device, "max_shapes": "ids:4"})
    for bad, message in (([16], "out of range"), ([0] * 5, "ids")):
        with pytest.raises(Exception, match=message):
            session.run(None, {"ids": np.array(bad)})
    assert_agrees(session, model, {"ids": np.array([3, 15])})


def test_sessions_draw_other_numbers_unless_the_model_has_a_seed(tmp_path):
    def draws(**attributes):
        nodes = [make_node("RandomNormalLike", ["x"], ["y"], **attributes)]
        model = save_model(tmp_path / "model.onnx", nodes, [X], ["y"])
        return [session_of(model).run(None, rows(2))[0] for _ in range(2)]

    assert not np.array_equal(*draws())
    assert np.array_equal(*draws(seed=1.0))


def test_a_tolerance_tunes_the_whole_model(network, tmp_path, device):
    data = save_samples(tmp_path / "data", [rows(count) for count in range(1, 9)])
    options = {"device": device, "tolerance": "0.01", "data": str(data), "budget": "2"}
    session, _ = compiled(network, {**options, "study": str(tmp_path / "study")})
    assert_agrees(session, network, rows(20), 0.01)
    assert ridgeline.Study(tmp_path / "study").trials
    [engine] = tmp_path.glob("*.engine")
    assert rel_l2(ridgeline.Engine(engine).run(rows(3))["y"], session.run(None, rows(3))[0]) == 0


def test_a_part_is_not_tuned_by_the_samples_of_the_whole(split, tmp_path, capfd):
    data = save_samples(tmp_path / "data", [rows(2)])
    options = {"tolerance": "0.5", "data": str(data), "precision": "int8", "max_shapes": "x:8x16"}
    session, operators = compiled(split, options)
    assert operators.count("EPContext") == 2
    assert "keeps the model's own precision" in capfd.readouterr().err
    assert_agrees(session, split, rows(5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tolerence": "0.1"}, "Did you mean 'tolerance'"),
        ({"budget": "1"}, "Give a 'tolerance'"),
        ({"device": "tpu"}, "there is no device 'tpu'"),
        ({"threads": "many"}, "not a number of threads"),
        ({"precision": "fp13"}, "fp13"),
        ({"tolerance": "0.1", "data": "no such folder"}, "no such folder"),
    ],
)
def test_a_bad_option_fails_the_session(network, options, message):
    with pytest.raises(Exception, match=message):
        session_of(network, options)


@pytest.mark.parametrize("embed", [0, 1])
def test_a_second_start_compiles_nothing(split, tmp_path, embed, monkeypatch):
    (tmp_path / "first").mkdir()
    config = {"ep.context_enable": 1, "ep.context_embed_mode": embed}
    session_of(split, config={**config, "ep.context_file_path": tmp_path / "first/compiled.onnx"})
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    assert len(list(moved.glob("*.engine"))) == (0 if embed else 2)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))  # A build would need it.
    assert_agrees(session_of(moved / "compiled.onnx"), split, rows(7))


def test_a_stored_engine_must_be_whole_fitting_and_beside_its_model(network, tmp_path):
    compiled(network)
    [engine] = tmp_path.glob("*.engine")
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/short.engine").write_bytes(engine.read_bytes()[:200])
    other = save_model(tmp_path / "other.onnx", NETWORK, [X], ["y", "h"], WEIGHTS)
    ridgeline.build(other, tmp_path / "inner/other.engine", quiet=True)
    for name, message in (
        (f"../{engine.name}", "not inside the model's folder"),
        (str(engine), "not inside the model's folder"),
        ("short.engine", "short.engine"),
        ("other.engine", "outputs are not those of its node"),
    ):
        proto = onnx.load(tmp_path / "compiled.onnx")
        next(a for a in proto.graph.node[0].attribute if a.name == "ep_cache_context").s = name.encode()
        onnx.save(proto, tmp_path / "inner/compiled.onnx")
        with pytest.raises(Exception, match=message):
            session_of(tmp_path / "inner/compiled.onnx")


def test_onnx_runtime_can_keep_the_tensors_on_the_device(split, device):
    session = session_of(split, name=f"{NAME}.{device}")
    for count in (3, 40, 0, 3):
        assert_agrees(session, split, rows(count))


def test_bound_tensors_stay_on_the_device(network, device):
    name = f"{NAME}.{device}"
    session = session_of(network, name=name)
    place = (
        {"device_type": "gpu", "vendor_id": 0x10DE}
        if device == "cuda"
        else {"device_type": "npu", "vendor_id": 0}
    )
    x, y = (onnxruntime.OrtValue.ortvalue_from_shape_and_type([5, 16], np.float32, **place) for _ in range(2))
    result = onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros((5, 16), np.float32))
    onnxruntime.copy_tensors([onnxruntime.OrtValue.ortvalue_from_numpy(rows(5)["x"])], [x])
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    onnxruntime.copy_tensors([y], [result])
    assert rel_l2(result.numpy(), reference_outputs(network, rows(5))[0]) <= 1e-5


def test_the_example_leaves_no_temporary_file(network, tmp_path):
    np.savez(tmp_path / "sample.npz", **rows(6))
    (tmp_path / "tmp").mkdir()
    env = {**os.environ, "PYTHONPATH": str(BUILD / "package"), "TMPDIR": str(tmp_path / "tmp")}
    command = [
        sys.executable,
        ROOT / "examples/onnx_runtime.py",
        network,
        tmp_path / "sample.npz",
        "threads=1",
    ]
    first, second = (subprocess.run(command, env=env, capture_output=True, text=True) for _ in range(2))
    assert (first.returncode, first.stdout, first.stderr) == (0, "y: (6, 16)\n", "")
    assert second.returncode == 0 and second.stdout.startswith("starting from")
    assert not list((tmp_path / "tmp").glob("ridgeline*"))
