"""The Python package, from build/package."""

import os
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper

import ridgeline as rl
from harness import reference_outputs, rel_l2, save_model
from ridgeline import _options, ops
from small_models import conv_net

ROUTES = {"routes": "-fuse_conv_activation=*", "search": "full", "quiet": True}


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    return conv_net(tmp_path_factory.mktemp("net"))


@pytest.fixture(scope="module")
def engine(net, device):
    return rl.build(net.model, data=iter(net.samples), device=device, precision="fp32")


@pytest.fixture
def image(net):
    return net.samples[0]["image:0"]


def assert_right(outputs, net, image, tolerance=1e-5):
    for got, want in zip(outputs, reference_outputs(net.model, {"image:0": image}), strict=True):
        assert rel_l2(got, want) <= tolerance


def test_an_engine_is_compared_with_new_weights_and_refitted_to_them(net, engine, image, tmp_path):
    new = conv_net(tmp_path, seed=1)
    assert rl.compare(engine, net.model, data=net.samples)["first"] is None
    assert rl.compare(engine, new.model, data=net.samples, quiet=True)["first"]["layer"] == "stem"
    assert_right(rl.refit(engine, onnx.load(new.model), data=net.samples, tolerance=1e-5)(image), new, image)
    stale = [{**net.samples[0], "scores": engine(image)[0]}]
    with pytest.raises(rl.NoEligibleRoute, match="output 'scores'"):
        rl.refit(engine.path, new.model, tmp_path / "out", data=stale, tolerance=1e-5)
    assert not (tmp_path / "out").exists()


def test_an_engine_takes_its_inputs_in_order_or_by_name(net, engine, image, tmp_path):
    assert engine.inputs == (rl.Port("image:0", "f32", (None, 3, 12, 12)),)
    assert_right(engine(image), net, image)
    assert_right(engine(**{"image:0": image}), net, image)
    assert list(engine.run([image])) == ["scores", "features"]
    engine.save(tmp_path / "kept")
    assert_right(rl.Engine(tmp_path / "kept")(image), net, image)
    assert engine.inspect()["kind"] == "engine"


def test_results_stay_as_they_are_and_can_be_written_in_place(net, engine, image):
    first = engine(image)
    out = [np.zeros_like(y) for y in first]
    assert engine.run(image * 2, out=out)["scores"] is out[0]
    for _ in range(3):
        engine(image * 3)
    assert_right(first, net, image)
    assert_right(out, net, image * 2)


def test_strided_and_read_only_inputs_give_the_same(net, engine, image):
    assert_right(engine(np.asfortranarray(image)), net, image)
    frozen = image[:, :, ::-1].copy()
    frozen.flags.writeable = False
    assert_right(engine(frozen[:, :, ::-1]), net, image)
    assert_right(engine(frozen), net, frozen)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x.astype(np.float64),
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.complex64),
        lambda x: x[:, :1],
        lambda x: x[0],
        lambda x: "text",
        lambda x: None,
    ],
)
def test_a_wrong_tensor_is_named_and_the_engine_goes_on(net, engine, image, spoil):
    with pytest.raises(rl.InputError, match="image:0"):
        engine(spoil(image))
    assert_right(engine(image), net, image)


def test_wrong_calls_raise(engine, image, tmp_path):
    for call in [engine, lambda: engine(image, image), lambda: engine(picture=image)]:
        with pytest.raises(rl.InputError, match="input"):
            call()
    with pytest.raises(rl.InputError, match="scores"):
        engine.run(image, out=[np.zeros(3, np.float32)] * 2)
    (tmp_path / "damaged").write_bytes(engine.path.read_bytes()[:-9])
    with pytest.raises(rl.InputError, match="damaged"):
        rl.Engine(tmp_path / "damaged")


def test_eight_threads_get_the_results_of_one(engine, image):
    images = [image * (1 + k / 8) for k in range(64)]
    alone = [engine(x) for x in images]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_equal(list(pool.map(engine, images * 4)), alone * 4)


def test_other_threads_run_while_an_engine_does():
    x = np.ones((1024, 1024), np.float32)
    product = ops.compile(ops.MatMul(x.shape, x.shape), device="cpu", threads=1)
    product(x, x)
    go, ran = threading.Event(), []
    thread = threading.Thread(target=lambda: go.wait() and ran.append(True))
    thread.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(60)  # so the GIL changes hands only where it is released
    try:
        go.set()
        for _ in range(20):
            product(x, x)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        thread.join()


def test_one_engine_serves_a_range_of_shapes(net, device, image):
    bounds = {"min_shapes": {"image:0": (1, 3, 12, 12)}, "max_shapes": {"image:0": (4, 3, 12, 12)}}
    engine = rl.build(onnx.load(net.model), data=[image], device=device, precision="fp32", **bounds)
    assert engine.inputs[0].shape == (None, 3, 12, 12)
    for rows in (1, 4, 3):
        batch = np.concatenate([image, -image])[:rows]
        assert_right(engine(batch), net, batch)
    with pytest.raises(rl.InputError, match="image:0"):
        engine(np.concatenate([image] * 3))


def test_warming_readies_the_one_plan_on_a_gpu_alone(net, device, image):
    engine = rl.build(net.model, data=[image], device=device, max_shapes={"image:0": (4, 3, 12, 12)})
    counts = [engine.warm(count=count, quiet=True)["shapes"] for count in (0, 9)]
    assert counts == ([1, 1] if device == "cuda" else [0, 0])
    assert_right(engine(image[:1]), net, image[:1])
    with pytest.raises(rl.InputError, match="`count`"):
        engine.warm(count=-1)


def test_a_seed_starts_the_random_numbers_over(device, tmp_path):
    x = np.zeros((200, 50), np.float32)
    nodes = [helper.make_node("RandomNormalLike", ["x"], ["y"], mean=2.0, scale=3.0)]
    engine = rl.build(save_model(tmp_path / "model.onnx", nodes, {"x": x}, ["y"]), device=device)
    first, second = engine(x), engine(x)
    assert abs(first.mean() - 2) < 0.1 and abs(first.std() - 3) < 0.1
    assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.04
    engine.seed(1)
    assert not np.array_equal(engine(x), first)
    engine.seed(0)
    np.testing.assert_array_equal([engine(x), engine(x)], [first, second])
    with pytest.raises(rl.InputError, match="seed"):
        engine.seed(-1)


def test_stages_draw_new_numbers_in_each_call(device, tmp_path):
    given = {"x": np.zeros((200, 50), np.float32), "axes": np.array([0])}
    nodes = [
        helper.make_node("RandomNormalLike", ["x"], ["noise"]),
        helper.make_node("ReduceSum", ["noise", "axes"], ["y"], keepdims=0),
    ]
    engine = rl.build(save_model(tmp_path / "model.onnx", nodes, given, ["y"]), device=device)
    assert engine.inspect()["flexible"]["staged"]
    first, second = engine(**given), engine(**given)
    assert not np.array_equal(first, second)
    engine.seed(0)
    np.testing.assert_array_equal([engine(**given), engine(**given)], [first, second])


def test_tuning_gives_an_engine_and_its_study(net, device, image, tmp_path):
    samples = (sample["image:0"] for sample in net.samples)
    engine = rl.tune(net.model, data=samples, tolerance=1e-3, device=device, **ROUTES)
    assert_right(engine(image), net, image, 1e-3)
    study = engine.study
    assert len(study.trials) == 2
    assert study.winner.loss <= 1e-3
    assert study.frontier
    assert_right(study.pick(0.1)(image), net, image, 0.1)
    study.write_report(tmp_path / "report.html")
    assert "fuse_conv_activation" in (tmp_path / "report.html").read_text()


def test_what_the_command_refuses_is_raised(net, tmp_path):
    with pytest.raises(rl.NoEligibleRoute):
        rl.tune(net.model, data=net.data, tolerance=0.1, max_latency=1e-9, device="cpu", **ROUTES)
    with pytest.raises(rl.InputError, match="no_such_flag"):
        rl.build(net.model, no_such_flag=1)
    with pytest.raises(rl.InputError, match="no samples"):
        rl.build(net.model, data=[])


def test_an_error_names_the_keyword(net):
    with pytest.raises(rl.InputError, match="in `min_shapes` and `max_shapes`"):
        rl.build(net.model, min_shapes={"image:0": (1, 3)})
    with pytest.raises(rl.InputError, match="`max_latency` '-1' is not a number"):
        rl.tune(net.model, tolerance=1, max_latency=-1)
    with pytest.raises(rl.InputError, match="`shapes`"):
        rl.build(net.model, shapes={"image:0": (1.5, 3)})


@pytest.mark.parametrize("job", ["build", "tune", "pick", "verify", "bench", "warm"])
def test_the_typed_keywords_are_the_commands_flags(ridgeline, job):
    flags = set(re.findall(r"^ +(?:-\w, +)?--([\w-]+)", ridgeline(job, "--help").stdout, re.M))
    keywords = {name.replace("_", "-") for name in getattr(_options, f"{job.title()}Options").__annotations__}
    assert flags - keywords <= {"help", "json", "output", "dry-run", "data", "tolerance", "metric"}
    assert keywords - flags <= {"quiet", "progress", "shapes", "min-shapes", "max-shapes"}
    assert {"device", "threads"} <= flags & keywords


def test_values_as_programs_really_give_them(net, tmp_path):
    assert rl.build(
        net.model, data=net.data, device="cpu", deterministic=np.True_, threads=np.int64(1)
    ).inputs
    with pytest.raises(rl.InputError, match="cannot read"):
        rl.build(tmp_path / os.fsdecode(b"\xff.onnx"))
    with pytest.raises(rl.InputError, match="`threads` is given several"):
        rl.build(net.model, threads=[1, 2])
    with pytest.raises(rl.InputError, match="`shapes`"):
        rl.build(net.model, shapes={"image:0": (2**70,)})


def test_a_change_of_folder_during_a_tune_moves_none_of_its_files(net, tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)
    options = {"data": net.data, "device": "cpu", "save_plan": "plan", **ROUTES}
    rl.tune(net.model, "engine", tolerance=1, metric=lambda *_: os.chdir(tmp_path / "other") or 0, **options)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["engine", "engine.study", "other", "plan"]


def test_a_build_in_8_bits_is_the_same_under_a_comma_locale(net, tmp_path):
    definition = 'LC_NUMERIC\ndecimal_point "<U002C>"\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    (tmp_path / "source").write_text(definition)
    subprocess.run(
        ["localedef", "--force", "-i", tmp_path / "source", tmp_path / "comma"], capture_output=True
    )
    code = """if True:
        import locale, os, sys, ridgeline
        model, data, folder = sys.argv[1:]
        os.environ["LOCPATH"] = folder
        for name in ("comma", "C"):
            locale.setlocale(locale.LC_NUMERIC, name)
            print(locale.localeconv()["decimal_point"])
            ridgeline.build(model, f"{folder}/{name}.engine", data=data, device="cpu", precision="int8")
    """
    with python(code, net.model, net.data, tmp_path) as process:
        printed, errors = process.communicate()
    assert printed.split() == [",", "."], errors
    assert (tmp_path / "comma.engine").read_bytes() == (tmp_path / "C.engine").read_bytes()


def test_progress_and_the_metric_run_on_the_callers_thread_and_see_the_inputs(net, device):
    routes, seen, threads = [], [], set()

    def progress(now):
        threads.add(threading.current_thread())
        routes.extend([now.subject] if now.latency_ms else [])

    def metric(outputs, references, inputs):
        threads.add(threading.current_thread())
        seen.append(inputs)
        return rel_l2(outputs[0], reference_outputs(net.model, {"image:0": inputs})[0])

    options = {"data": net.data, "device": device, "metric": metric, "progress": progress, **ROUTES}
    engine = rl.tune(net.model, tolerance=1e-3, **options)
    assert routes == [trial.route for trial in engine.study.trials]
    np.testing.assert_equal(seen[: len(net.samples)], [sample["image:0"] for sample in net.samples])
    assert threads == {threading.current_thread()}
    assert engine.verify(data=net.data, tolerance=1e-3, max_latency=1e3, seconds=0.01)["passed"]


def test_ctrl_c_within_the_metric_keeps_the_best_so_far(net, tmp_path):
    losses = [0.0] * len(net.samples)

    def metric(*_):
        if not losses:
            raise KeyboardInterrupt
        return losses.pop()

    with pytest.raises(KeyboardInterrupt):
        rl.tune(
            net.model, tmp_path / "engine", data=net.data, tolerance=1, device="cpu", metric=metric, **ROUTES
        )
    assert rl.Engine(tmp_path / "engine").inputs


def test_a_callable_is_the_gate(net, device):
    def metric(outputs, references):
        assert [y.shape for y in outputs] == [y.shape for y in references] == [(2, 10), (2, 16, 12, 12)]
        return 0.25

    options = {"data": net.data, "metric": metric, "device": device, **ROUTES}
    assert rl.tune(net.model, tolerance=0.3, **options).study.winner.loss == 0.25
    with pytest.raises(rl.NoEligibleRoute):
        rl.tune(net.model, tolerance=0.2, **options)


def test_an_exception_in_the_metric_arrives_with_the_study_intact(net, tmp_path):
    losses = [0.0] * len(net.samples)
    with pytest.raises(IndexError, match="pop from empty list"):
        options = {"data": net.data, "tolerance": 1, "device": "cpu", **ROUTES}
        rl.tune(net.model, tmp_path / "engine", metric=lambda *_: losses.pop(), **options)
    assert [trial.route for trial in rl.Study(tmp_path / "engine.study").trials] == [""]


def test_another_callable_judges_a_resumed_study_again(net, tmp_path):
    options = {"data": net.data, "tolerance": 0.5, "device": "cpu", **ROUTES}
    rl.tune(net.model, tmp_path / "engine", metric=lambda *_: 0.1, **options)
    with pytest.raises(rl.NoEligibleRoute):
        rl.tune(net.model, tmp_path / "engine", metric=lambda *_: 9, resume=True, **options)


def test_a_model_without_a_file_is_kept_for_pick(net, image, tmp_path, capfd):
    options = {"data": net.data, "tolerance": 0.5, "device": "cpu", "threads": 1, **ROUTES}
    rl.tune(net.model.read_bytes(), tmp_path / "engine", **options)
    assert_right(rl.Study(tmp_path / "engine.study").pick(1e-5)(image), net, image)
    assert "unverified" not in capfd.readouterr().err


def test_quiet_keeps_the_warnings(net, image, capfd):
    rl.tune(net.model, data=[np.zeros_like(image)], tolerance=0.5, device="cpu", **ROUTES)
    errors = capfd.readouterr().err
    assert "constant" in errors
    assert "trial 1" not in errors


def test_an_engine_saves_itself_after_its_file_is_replaced(net, image, tmp_path):
    first = rl.build(net.model, tmp_path / "engine", data=net.data, device="cpu")
    rl.build(conv_net(tmp_path / "other", 1).model, tmp_path / "engine", data=net.data, device="cpu")
    first.save(tmp_path / "kept")
    assert_right(rl.Engine(tmp_path / "kept")(image), net, image)


def python(code, *arguments):
    env = {**os.environ, "PYTHONPATH": str(os.path.dirname(rl.__path__[0]))}
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_ctrl_c_stops_tuning_and_keeps_the_best_so_far(net, tmp_path):
    code = """if True:
        import signal, sys, ridgeline
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts out ignoring it
        ridgeline.tune(*sys.argv[1:3], data=sys.argv[3], tolerance=0.1, budget=600)
    """
    with python(code, net.model, tmp_path / "engine", net.data) as process:
        next(line for line in process.stderr if "trial 1:" in line)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=120)[1]
    assert rl.Engine(tmp_path / "engine").inputs


def test_a_forked_child_runs_its_parents_engine():
    code = """if True:
        import os, signal, numpy, ridgeline
        x = numpy.ones((256, 256), numpy.float32)
        engine = ridgeline.ops.compile(ridgeline.ops.MatMul(x.shape, x.shape), device="cpu", threads=2)
        engine(x, x)
        child = os.fork()
        signal.alarm(60)
        assert (engine(x, x) == 256).all()
        assert child == 0 or os.wait()[1] == 0
    """
    with python(code) as process:
        errors = process.communicate()[1]
    assert process.returncode == 0, errors


@pytest.mark.parametrize("order", ["ridgeline, onnx, onnxruntime", "onnxruntime, onnx, ridgeline"])
def test_it_shares_a_process_with_onnx_and_its_runtime(net, order):
    code = f"""if True:
        import sys, {order}, numpy
        x = dict(numpy.load(sys.argv[2]))
        ours = ridgeline.build(onnx.load(sys.argv[1]), data=[x], device="cpu").run(x)["scores"]
        numpy.testing.assert_allclose(ours, onnxruntime.InferenceSession(sys.argv[1]).run(None, x)[0], 1e-4)
    """
    with python(code, net.model, net.data / "sample_0.npz") as process:
        errors = process.communicate()[1]
    assert process.returncode == 0, errors


def test_one_operator_is_ranked_found_and_run(device, tmp_path):
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((2, 16, 9, 9), np.float32), rng.standard_normal((8, 16, 3, 3), np.float32)
    node = helper.make_node("Conv", ["x", "w"], ["y"], pads=[1] * 4)
    [want] = reference_outputs(
        save_model(tmp_path / "conv.onnx", [node], {"x": x}, ["y"], {"w": w}), {"x": x}
    )
    problem = ops.Convolution(x.shape, w.shape, pads=1)
    ranked, found = rl.rank(problem, device=device), rl.find(problem, device=device)
    assert {a.id for a in found} <= {a.id for a in ranked}
    assert [a.measured_ms for a in found] == sorted(a.measured_ms for a in found)
    assert rel_l2(ops.run(problem, x, w, device=device), want) < 1e-5
    assert rel_l2(ops.run(problem, x, w, device=device, algorithm=found[-1].id), want) < 1e-5
    assert rel_l2(ops.compile(problem, {"w": w}, device=device)(x), want) < 1e-5
    with pytest.raises(rl.InputError, match="'w'"):
        ops.run(problem, x, w[:4], device=device)
