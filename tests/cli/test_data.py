"""`--data` folders, as NumPy and ONNX write them."""

import io
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from harness import load_outputs, save_model, save_samples

X = np.arange(6, dtype=np.float32).reshape(2, 3)
IDS = np.array([2, 0], np.int32)
NAMES = ("in/x:0", "../idś")
SAMPLE = dict(zip(NAMES, (X, IDS), strict=True))
RIGHT = X[:, IDS]


def build(ridgeline, folder, node, inputs):
    model = save_model(folder / "model.onnx", [node], inputs, ["y"])
    ridgeline("build", model, "-o", folder / "engine", "--device", "reference")
    return folder / "engine"


@pytest.fixture(scope="module")
def engine(ridgeline, tmp_path_factory):
    node = helper.make_node("Gather", NAMES, ["y"], axis=1)
    return build(ridgeline, tmp_path_factory.mktemp("gather"), node, SAMPLE)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(ridgeline, engine, data, out):
    return lambda expect=0: ridgeline("run", engine, "--data", data, "--out", out, expect=expect)


def save_pb(folder, tensors):
    """`tensors` lists an array and a name for each of input_0.pb, input_1.pb and so on."""
    folder.mkdir()
    for i, (array, name) in enumerate(tensors):
        onnx.save_tensor(numpy_helper.from_array(array, name), folder / f"input_{i}.pb")


def test_every_form_gives_the_same_result_and_strays_are_ignored(run, data, out):
    np.savez(data / "plain.npz", **SAMPLE, y=RIGHT)
    np.savez_compressed(data / "small.npz", **SAMPLE)
    np.savez(data / "odd.npz", **{NAMES[0]: np.asfortranarray(X), NAMES[1]: IDS.astype(">i4")})
    save_pb(data / "test_data_set_0", [(X, ""), (IDS, "not a port")])
    save_pb(data / "test_data_set_1", [(IDS, NAMES[1]), (X, NAMES[0])])
    for stray in ("model.onnx", "labels.npy", "._plain.npz", "...npz", "test_data_set_0/input_0.pb.bak"):
        (data / stray).write_text("stray")
    run()
    names = {path.name for path in out.iterdir() if path.is_dir()}
    assert names == {"plain", "small", "odd", "test_data_set_0", "test_data_set_1"}
    for name in names:
        np.testing.assert_array_equal(load_outputs(out, name)[0], RIGHT, strict=True)


def test_a_model_with_one_input_takes_npy(ridgeline, tmp_path, data, out):
    engine = build(ridgeline, tmp_path, helper.make_node("Neg", ["x"], ["y"]), {"x": X})
    np.save(data / "first.npy", X)
    with (data / "second.npy").open("wb") as file:
        np.lib.format.write_array(file, X + 1, version=(2, 0))
    ridgeline("run", engine, "--data", data, "--out", out)
    np.testing.assert_array_equal(load_outputs(out, "first")[0], -X)
    np.testing.assert_array_equal(load_outputs(out, "second")[0], -X - 1)


def test_wider_types_are_converted_with_one_note(run, data, out):
    save_samples(data, [{NAMES[0]: X.astype(np.float64), NAMES[1]: IDS.astype(np.int64)}] * 3)
    assert run().stderr.count("is f64; converting") == 1
    np.testing.assert_array_equal(load_outputs(out)[0], RIGHT, strict=True)


@pytest.mark.parametrize(
    ("sample", "phrases"),
    [
        ({NAMES[0]: X}, ["lacks", NAMES[1]]),
        ({**SAMPLE, "in/x": X}, ["'in/x'", f"Did you mean '{NAMES[0]}'"]),
        ({**SAMPLE, NAMES[0]: X.T}, [NAMES[0], "3x2", "[2, 3]"]),
        ({**SAMPLE, "y": X}, ["output 'y'", "2x3"]),
        ({**SAMPLE, NAMES[1]: np.array([0, 2**32])}, [NAMES[1], "4294967296", "i32"]),
        ({**SAMPLE, NAMES[1]: np.array([0.5, 1.0])}, [NAMES[1], "f64", "i32"]),
        ({**SAMPLE, NAMES[1]: np.array([{}, {}])}, ["pickled"]),
    ],
    ids=["missing", "extra", "shape", "output shape", "overflow", "floats", "pickle"],
)
def test_an_archive_that_does_not_fit_is_named(run, data, sample, phrases):
    save_samples(data, [sample])
    message = run(expect=2).stderr
    assert all(phrase in message for phrase in ["sample_0.npz", *phrases]), message


@pytest.mark.parametrize(
    ("tensors", "phrase"),
    [
        ([(X, "")], "input_1.pb"),
        ([(X, ""), (IDS, ""), (IDS, "")], "input_2.pb"),
        ([(X, ""), (X, NAMES[0])], "both give"),
    ],
    ids=["missing", "extra", "twice"],
)
def test_pb_files_that_do_not_fit_are_named(run, data, tensors, phrase):
    save_pb(data / "test_data_set_0", tensors)
    message = run(expect=2).stderr
    assert "test_data_set_0" in message
    assert phrase in message


@pytest.mark.parametrize(
    "damage",
    [lambda content: content[:-30], lambda content: content.replace(X.tobytes(), (X + 1).tobytes())],
    ids=["cut short", "checksum"],
)
def test_a_damaged_archive_is_named(run, data, damage):
    archive = save_samples(data, [SAMPLE]) / "sample_0.npz"
    archive.write_bytes(damage(archive.read_bytes()))
    assert "sample_0.npz" in run(expect=2).stderr


def test_samples_give_the_typical_size(ridgeline, tmp_path, data, out):
    declared = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", 3])]
    model = save_model(tmp_path / "model.onnx", [helper.make_node("Neg", ["x"], ["y"])], declared, ["y"])
    command = ("build", model, "-o", tmp_path / "engine", "--device", "reference")
    built = ridgeline(*command, "--data", save_samples(data, [{"x": X}]), "--json").json
    assert built["flexible"]["plans"][0]["shapes"]["x"] == list(X.shape)
    ridgeline("run", tmp_path / "engine", "--data", data, "--out", out)
    np.testing.assert_array_equal(load_outputs(out)[0], -X)


@pytest.fixture
def scaling(tmp_path):
    """Its batch is open, and its second input has none."""
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 3]),
        helper.make_tensor_value_info("k", TensorProto.FLOAT, []),
    ]
    return save_model(tmp_path / "model.onnx", [helper.make_node("Mul", ["x", "k"], ["y"])], inputs, ["y"])


@pytest.mark.parametrize(
    ("x", "k", "names"),
    [
        (X, 2, ["all_0", "all_1"]),
        (X[:, None], 2, ["all_0", "all_1"]),
        (X, [2, 5], ["all_0", "all_1"]),
        (X[0], 2, ["all"]),
    ],
)
def test_stacks_and_a_missing_batch_axis(ridgeline, scaling, data, out, tmp_path, x, k, names):
    k = np.array(k, np.float32)
    right = x * k.reshape(k.shape + (1,) * k.ndim)
    np.savez(data / "all.npz", x=x, k=k, y=right)
    ridgeline(
        "build", scaling, "-o", tmp_path / "engine", "--data", data, "--shape", "x:1x3", "--device", "cpu"
    )
    result = ridgeline("run", tmp_path / "engine", "--data", data, "--out", out, "--json")
    assert result.json["samples"] == names and result.json["outputs"][0]["rel_l2"] == 0
    assert ("stack of 2" if len(names) > 1 else "no batch axis") in result.stderr
    for name, row in zip(names, right.reshape(-1, 1, 3), strict=True):
        np.testing.assert_array_equal(load_outputs(out, name)[0], row, strict=True)


def test_stacks_that_disagree_or_collide_are_refused(ridgeline, scaling, data, tmp_path):
    build = ["build", scaling, "-o", tmp_path / "engine", "--data", data, "--shape", "x:1x3"]
    np.savez(data / "all.npz", x=X, k=np.ones(3, np.float32))
    assert "3 samples of input 'k', but 2 of 'x'" in ridgeline(*build, expect=2).stderr
    np.savez(data / "all.npz", x=X, k=np.float32(1))
    np.savez(data / "all_1.npz", x=X[:1], k=np.float32(1))
    assert "'all_1'" in ridgeline(*build, expect=2).stderr


def test_an_open_input_beside_a_stack_is_split_only_if_it_shares_the_batch(ridgeline, data, tmp_path):
    def build(symbol, rows, *flags, expect=0):
        ports = [
            helper.make_tensor_value_info(name, TensorProto.FLOAT, [size, 3])
            for name, size in (("x", "batch"), ("z", symbol))
        ]
        model = save_model(
            tmp_path / "model.onnx", [helper.make_node("Add", ["x", "z"], ["y"])], ports, ["y"]
        )
        np.savez(data / "all.npz", x=X, z=np.ones((rows, 3), np.float32))
        flags = ["--data", data, "--shape", "x:1x3", *flags, "--device", "reference", "--json"]
        result = ridgeline("build", model, "-o", tmp_path / "engine", *flags, expect=expect)
        return (
            result.stderr
            if expect
            else ridgeline("inspect", tmp_path / "engine", "--json").json["shapes"][1]["shape"]
        )

    assert build("batch", 2) == [1, 3]
    assert build("rows", 5) == [5, 3]
    assert "may be a stack too" in build("rows", 4, expect=2)
    assert build("rows", 4, "--shape", "z:4x3") == [4, 3]


@pytest.mark.parametrize("x", [X[0], np.stack([X, X, X])])
def test_a_flexible_engines_references_are_read_as_its_inputs_are(ridgeline, scaling, data, out, tmp_path, x):
    np.savez(data / "all.npz", x=x, k=np.float32(2), y=2 * x)
    ridgeline("build", scaling, "-o", tmp_path / "engine", "--max-shape", "x:8x3", "--device", "reference")
    result = ridgeline("run", tmp_path / "engine", "--data", data, "--out", out, "--json")
    assert result.json["outputs"][0]["rel_l2"] == 0


def test_an_archive_is_not_inflated_past_its_arrays_header(run, data):
    np.save(array := io.BytesIO(), X)
    with zipfile.ZipFile(data / "sample_0.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"{NAMES[0]}.npy", array.getvalue() + bytes(1 << 20))
    assert "takes 24 bytes, but it holds 1048600" in run(expect=2).stderr


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_long_stack_is_read_in_parts_and_its_checksum_counts(ridgeline, scaling, data, out, tmp_path, save):
    x = np.random.default_rng(0).standard_normal((20, 4000, 3)).astype(">f4")
    save(data / "all.npz", k=np.float32(2), x=x)
    ridgeline("build", scaling, "-o", tmp_path / "engine", "--data", data, "--device", "reference")
    run = ("run", tmp_path / "engine", "--data", data, "--out", out)
    ridgeline(*run)
    np.testing.assert_array_equal([load_outputs(out, f"all_{k}")[0] for k in range(20)], 2 * x)
    damaged = bytearray((data / "all.npz").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (data / "all.npz").write_bytes(damaged)
    assert "all.npz" in ridgeline(*run, expect=2).stderr
