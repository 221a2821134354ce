"""Runs each libFuzzer target on its seeds and on what it once found. `--fuzz SECONDS` searches for more."""

import io
import os
import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from test_operators import CASES, MODELS
from text_models import write_model

HERE = Path(__file__).resolve().parent
FIXTURES = HERE.parent / "fixtures"
FUNCTIONS = """
    <ir_version: 10, opset_import: ["" : 17, "l" : 1]> g (float[4] x) => (float[4] y) { y = l.F<p = 0.1>(x) }
    <domain: "l", opset_import: ["l" : 1]> F <p> (a) => (b) { t = l.G<s: float = @p>(a) b = l.G(t) }
    <domain: "l", opset_import: ["" : 16]> G <s: float = 0.5> (a) => (b) { b = Elu<alpha: float = @s>(a) }
"""


def engine_seeds(_):
    for path in sorted(FIXTURES.glob("engine/*/*.engine")):
        whole = path.read_bytes()
        (count,) = struct.unpack_from("<Q", whole, len(whole) - 24)
        entries = struct.iter_unpack("<32sQQ16x", whole[-24 - 64 * count : -24])
        yield whole
        yield b"\n====\n".join(
            name.rstrip(b"\0") + b"\n" + whole[at : at + size] for name, at, size in entries
        )


def importer_seeds(folder):
    """Each test model a few nodes at a time, since one node that is refused hides all the others."""
    for name, opset in CASES:
        write_model(folder / "model.onnx", MODELS[name][1], opset)
        whole = onnx.load(folder / "model.onnx")
        for port in whole.graph.output:
            model = onnx.ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import)
            graph, needed, nodes = model.graph, {port.name}, []
            for node in reversed(whole.graph.node):
                if needed.intersection(node.output):
                    nodes.insert(0, node)
                    needed.update(node.input)
            graph.node.extend(nodes)
            graph.output.append(port)
            graph.input.extend(x for x in whole.graph.input if x.name in needed)
            graph.initializer.extend(w for w in whole.graph.initializer if w.name in needed)
            yield model.SerializeToString()
        yield whole.SerializeToString()
    yield from (path.read_bytes() for path in sorted(HERE.parent.glob("cases/*/model.onnx")))
    yield onnx.parser.parse_model(FUNCTIONS).SerializeToString()


def npy_seeds(_):
    for kind in ("<f4", ">f8", "<f2", "|b1", ">i8", "|u1"):
        values = np.arange(6).astype(kind)
        for array in (values.reshape(2, 3).T, values[:0], values[:1].reshape(())):
            for version in (1, 2):
                np.lib.format.write_array(file := io.BytesIO(), array, (version, 0))
                yield file.getvalue()


def plan_seeds(_):
    return (path.read_bytes() for path in sorted(FIXTURES.glob("plan/*/*.json")))


def route_seeds(_):
    yield b"-precision=[fp16|bf16] -conv_layout=* -streams=[1..4]"
    yield b'\xef\xbb\xbf# a note\r\n-precision@"my \\"layer\\x41=1"=fp32 -precision@/head/*=tf32\r\n'
    yield b"-tactic@conv1=cudnn:engine=3,k2=1 -error_budget=[off|0.01|inf]"


SEEDS = {
    "engine": engine_seeds,
    "importer": importer_seeds,
    "npy": npy_seeds,
    "plan": plan_seeds,
    "route": route_seeds,
}


@pytest.mark.parametrize("target", SEEDS)
def test_no_input_breaks_the_reader(ridgeline, pytestconfig, tmp_path, target):
    program, seconds = ridgeline.path.with_name(f"{target}_fuzzer"), pytestconfig.getoption("--fuzz")
    seeds, corpus = tmp_path / "seeds", program.parents[1] / "corpus" / target
    seeds.mkdir()
    corpus.mkdir(parents=True, exist_ok=True)
    findings = (path.read_bytes() for path in sorted(HERE.glob(f"findings/{target}/*")))
    for k, seed in enumerate([*SEEDS[target](tmp_path), *findings]):
        (seeds / str(k)).write_bytes(seed)
    search = [corpus, f"-max_total_time={seconds}"] if seconds else ["-runs=0"]
    limits = ["-max_len=16384", "-timeout=60", "-malloc_limit_mb=256", "-rss_limit_mb=4096"]
    # The importer's target has an operator new of its own.
    asan = os.environ.get("ASAN_OPTIONS", "") + ":alloc_dealloc_mismatch=0"
    done = subprocess.run(
        [program, *search, seeds, *limits, f"-artifact_prefix={corpus}-"],
        env={**os.environ, "ASAN_OPTIONS": asan, "TMPDIR": str(tmp_path)},
        capture_output=True,
        errors="replace",
    )
    assert done.returncode == 0, re.sub(r"(?m)^(warning:|#\d).*\n", "", done.stderr)[-8000:]
    print(*done.stderr.splitlines()[-1:], sep="\n")
