"""Seeded searches for faults that nobody thought of. `--effort N` makes each N times as long."""

import contextlib
import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from harness import load_outputs, open_sizes, reference_outputs, save_model, save_samples
from random_graphs import OPSET, RandomGraph
from test_operators import CASES, MODELS
from text_models import write_model


def assert_no_faults(search, count, folder):
    """`search(seed, folder)` gives a fault's description or None. Only a fault keeps its folder."""

    def attempt(seed):
        own = folder / str(seed)
        own.mkdir()
        if fault := search(seed, own):
            return f"{own}: {fault}"
        shutil.rmtree(own)
        return None

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        faults = [fault for fault in pool.map(attempt, range(count)) if fault]
    assert not faults, f"{len(faults)} of {count}:\n" + "\n".join(faults)


def mismatch(got, want):
    """How an output is wrong, or None. Whatever is not finite must be the same in both."""
    if got.shape != want.shape:
        return f"has shape {got.shape} for {want.shape}"
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return "differs where it should not be finite"
    error, size = np.linalg.norm(got[finite].astype(np.float64) - want[finite]), np.linalg.norm(want[finite])
    # The floor is for outputs that cancel to nearly nothing.
    return None if error <= 1e-4 * size + 1e-5 * np.sqrt(want.size) else f"is off by {error} beside {size}"


def defined_shapes(model, shape, first_shape_of):
    """The outputs' shapes, if ONNX and docs/shapes.md define a result here. The oracles do not check."""
    proto = onnx.load(model)
    for dimension, size in zip(proto.graph.input[0].type.tensor_type.shape.dim, shape, strict=True):
        dimension.dim_value = size
    try:
        graph = onnx.shape_inference.infer_shapes(proto, strict_mode=True).graph
    except onnx.shape_inference.InferenceError:
        return None
    weights = {weight.name: weight for weight in graph.initializer}
    shapes = {name: weight.dims for name, weight in weights.items()}
    for value in (*graph.input, *graph.value_info, *graph.output):
        shapes[value.name] = [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
    for node in graph.node:
        x, y = shapes[node.input[0]], shapes[node.output[0]]
        if node.op_type in ("ReduceMean", "GlobalAveragePool") and 0 in x and 0 not in y:
            return None
        if node.op_type in ("Add", "Sub", "Mul", "Max") and 0 in shape:
            # A size that has been padded from 0 to 1 is not broadcast.
            for name in node.input:
                sizes = zip(shapes[name][::-1], first_shape_of(name)[::-1], y[::-1], strict=False)
                if any(now == 1 and first != 1 and result != 1 for now, first, result in sizes):
                    return None
        if node.op_type in ("Gather", "ScatterElements"):
            indices = onnx.numpy_helper.to_array(weights[node.input[1]])
            size = x[onnx.helper.get_node_attr_value(node, "axis")]
            if indices.min() < -size or indices.max() >= size:
                return None
        if node.op_type in ("Conv", "MaxPool", "AveragePool"):
            given = {attribute.name: np.array(attribute.ints) for attribute in node.attribute}
            window = np.array(shapes[node.input[1]][2:] if node.op_type == "Conv" else given["kernel_shape"])
            padded = x[2:] + given["pads"].reshape(2, -1).sum(axis=0)
            if any((window - 1) * given.get("dilations", 1) >= padded):
                return None
    return [tuple(shapes[output.name]) for output in graph.output]


def other_samples(graph, model, axes):
    """Inputs of other sizes along `axes`, each with the right outputs, where the model takes them."""
    for k in range(6):
        sizes = enumerate(graph.inputs["x"].shape)
        drawn = [
            graph.pick(n, 0 if k < 2 and i == 0 else 1, 2 * n, graph.between(2, 20)) if i in axes else n
            for i, n in sizes
        ]
        inputs = {"x": graph.normal(*drawn)}
        shapes = defined_shapes(model, drawn, graph.shape)
        if shapes is None:
            continue
        if 0 in drawn:  # on which ONNX Runtime may divide by zero
            with contextlib.suppress(ValueError, TypeError, RuntimeError, IndexError, ZeroDivisionError):
                outputs = ReferenceEvaluator(str(model)).run(None, inputs)
                # Its MaxPool overlooks some pads, against ONNX's own shape inference.
                if [y.shape for y in outputs] == shapes:
                    yield inputs, outputs
            continue
        with contextlib.suppress(Fail, InvalidArgument, RuntimeException):
            yield inputs, reference_outputs(model, inputs)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("opened", [False, True], ids=["fixed", "open"])
def test_random_graphs_under_random_routes(ridgeline, device, effort, opened, tmp_path):
    knobs = ridgeline("knobs", "--json").json["knobs"]
    exact = [
        k for k in knobs if not k["changes_numerics"] and k["values"] and k["devices"] in ("all", device)
    ]
    exact = [knob for knob in exact if knob["name"] != "select"]

    def search(seed, folder):
        graph = RandomGraph(seed)
        model = save_model(
            folder / "model.onnx", graph.nodes, graph.inputs, graph.outputs, graph.weights, OPSET
        )
        chosen = {
            knob["name"]: graph.pick(*knob["values"])
            for knob in exact
            if graph.random.random() < seed % 4 / 8
        }
        route = "--route=" + " ".join(f"-{name}={value}" for name, value in chosen.items())
        samples = [(graph.inputs, reference_outputs(model, graph.inputs))]
        if opened:
            axes = {0, *(i for i in range(1, graph.inputs["x"].ndim) if graph.pick(True, i == 2))}
            open_sizes(model, axes.__contains__)
            samples += other_samples(graph, model, axes)
        engine, threads = folder / "engine", ["--threads", 1 + seed % 3]
        first = save_samples(folder / "first", [graph.inputs])
        built = ridgeline(
            "build",
            model,
            "-o",
            engine,
            route,
            "--device",
            device,
            "--data",
            first,
            *threads,
            "--json",
            expect=None,
        )
        if built.code != 0 or (opened and built.json.get("flexible", {}).get("keeps_model", True)):
            return f"{route}: exit {built.code}: {built.stderr}"
        data = save_samples(folder / "data", [inputs for inputs, _ in samples])
        result = ridgeline("run", engine, "--data", data, "--out", folder, *threads, expect=None)
        if result.code != 0:
            return f"{route}: exit {result.code}: {result.stderr}"
        for k, (_, wanted) in enumerate(samples):
            for i, (got, want) in enumerate(zip(load_outputs(folder, f"sample_{k}"), wanted, strict=True)):
                if fault := mismatch(got, want):
                    return f"{route}: output {i} of sample {k} {fault}"
        return None

    assert_no_faults(search, 100 * effort, tmp_path)


def mutate(model, random):
    """Changes an attribute, an input, an operator, a shape or an integer constant."""

    def pick(choices):
        return choices[random.integers(len(choices))]

    graph, number = model.graph, pick([0, 0, 1, -1, 2, 3, -7, 1000, 2**31, 2**63 - 1, -(2**63)])
    node, names = pick(graph.node), [port.name for port in [*graph.input, *graph.initializer]]
    attribute = pick(node.attribute) if node.attribute else onnx.AttributeProto()
    tensor = pick(graph.initializer) if graph.initializer else onnx.TensorProto()
    match random.integers(8):
        case 0 | 1 if attribute.ints:
            attribute.ints[random.integers(len(attribute.ints))] = number
        case 0 | 1 if attribute.type == attribute.INT:
            attribute.i = number
        case 2 if node.input:
            del node.input[random.integers(len(node.input))]
        case 3:
            other = pick(graph.node)
            node.op_type, node.domain = other.op_type, other.domain
        case 4 if graph.input and (sizes := pick(graph.input).type.tensor_type.shape.dim):
            pick(sizes).dim_value = pick([0, 1, 2, 3, 50])
        case 5 if tensor.data_type == tensor.INT64 and tensor.raw_data:
            values = onnx.numpy_helper.to_array(tensor).copy()
            values.flat[random.integers(values.size)] = number
            tensor.raw_data = values.tobytes()
        case _ if node.input:
            node.input[random.integers(len(node.input))] = pick(names)


def test_damaged_models_are_built_or_refused(ridgeline, effort, tmp_path):
    originals = []
    for name, opset in CASES:
        write_model(tmp_path / "original.onnx", MODELS[name][1], opset)
        originals.append((tmp_path / "original.onnx").read_bytes())

    def search(seed, folder):
        random, model = np.random.default_rng(seed), onnx.load_from_string(originals[seed % len(originals)])
        for _ in range(1 + seed % 2):
            mutate(model, random)
        onnx.save(model, folder / "model.onnx")
        result = ridgeline(
            "build", folder / "model.onnx", "-o", folder / "engine", "--device", "reference", expect=None
        )
        return None if result.code in (0, 2) else f"exit {result.code}: {result.stderr[:2000]}"

    assert_no_faults(search, 200 * effort, tmp_path)


def test_a_kill_at_any_moment_damages_nothing_and_loses_no_trial(ridgeline, effort, tmp_path):
    random = np.random.default_rng(0)
    x, w = random.standard_normal((8, 512), np.float32), random.standard_normal((512, 4096), np.float32)
    nodes = [onnx.helper.make_node("MatMul", ["x", "w"], ["h"]), onnx.helper.make_node("Relu", ["h"], ["y"])]
    model = save_model(tmp_path / "model.onnx", nodes, {"x": x}, ["y"], {"w": w})
    engine, study = tmp_path / "engine", tmp_path / "engine.study"
    build = [
        "build",
        model,
        "-o",
        engine,
        "--device",
        "cpu",
        "--data",
        save_samples(tmp_path / "data", [{"x": x}]),
    ]
    routes = "--routes=-fuse_matmul_activation=* -cpu_matmul_provider=* -cpu_matmul_rows=*"
    tune = ["tune", *build[1:], "--tolerance", 0.01, "--search", "full", routes, "--resume"]
    durations = []
    for command in (build, tune):
        start = time.monotonic()
        ridgeline(*command)
        durations.append(time.monotonic() - start)

    for kill in range(4 * effort):
        study.unlink(missing_ok=True)
        with ridgeline.start(*(build, tune)[kill % 2]) as process:
            time.sleep(random.uniform(0, durations[kill % 2]))
            process.kill()
            announced = set(map(int, re.findall(r"\] trial (\d+):", process.stderr.read())))
        ridgeline("bench", engine, "--seconds", 0)
        if announced:
            assert announced <= {
                trial["id"] for trial in ridgeline("inspect", study, "--json").json["trials"]
            }
        if kill % 2:
            ridgeline(*tune)
