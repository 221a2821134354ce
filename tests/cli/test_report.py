"""`report` and `tune --report`, as headless Chromium shows them."""

import shlex
import shutil
from itertools import groupby

import numpy as np
import pytest
from onnx import helper

from harness import reference_outputs, save_model, save_samples
from test_pick import edit_study
from test_tune import FIXTURES, Job, random_inputs, write_model

SCRIPT = "</script><script>document.title='broken'</script><!--"
IMAGE = "<img src=x onerror=\"document.title='broken'\">{{study}}"
INPUTS = random_inputs(rows=256)
ROUTES = ["--routes=-gelu@first=* -gelu@second=* -fuse_bias=*", "--search", "full"]


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("no Chromium: install the system's package 'chromium'")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Opens a report, and fails the test if it has an error or asks for anything but itself."""
    page = browser.new_page(offline=True)
    faults = []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def open_page(path):
        page.goto(path.as_uri())
        assert not faults
        return page

    yield open_page
    page.close()
    assert not faults


@pytest.fixture
def job(ridgeline, tmp_path):
    """Two GELUs, whose tanh forms give `y` errors of different sizes. The names are hostile."""
    folder = tmp_path / "it's $HOME <b>"
    folder.mkdir()
    job = Job(ridgeline, folder)
    nodes = [
        helper.make_node("Gelu", ["x"], ["a"], name="first"),
        helper.make_node("Neg", ["x"], ["minus"], name="minus"),
        helper.make_node("Gelu", ["minus"], ["b"], name="second"),
        helper.make_node("MatMul", ["a", "small"], ["c"], name=SCRIPT),
        helper.make_node("MatMul", ["b", "w"], ["d"], name="large"),
        helper.make_node("Add", ["c", "d"], ["y"], name="sum"),
        helper.make_node("Softmax", ["y"], [IMAGE], name="softmax"),
    ]
    weights = np.random.default_rng(0).standard_normal((32, 16), np.float32) / 6
    save_model(job.model, nodes, INPUTS[0], ["y", IMAGE], {"w": weights, "small": weights / 20}, opset=20)
    save_samples(job.data, INPUTS)
    job.report = folder / "report.html"
    return job


def tune_with_set_times(job, *flags):
    """Each tanh gains and -fuse_bias has nothing to act on, whatever this machine measured."""
    job.tune(*ROUTES, *flags, tolerance=0)
    edit_study(
        job,
        """UPDATE trials SET noise = 0.001, relative = iif(route LIKE '%first=tanh%', 0.8, 1)
                                                     * iif(route LIKE '%second=tanh%', 0.5, 1)""",
    )
    return job.ridgeline("report", job.study, "-o", job.report, "--json").json


def shown_winner(page):
    winner = page.get_attribute("#verdict", "data-winner")
    return int(winner) if winner else None


def run_shown_command(job, page):
    """Runs the page's command, checks the page against it, and returns the winner."""
    program, *words = shlex.split(page.inner_text("#command"))
    assert program == "ridgeline"
    winner = shown_winner(page)
    picked = job.ridgeline(*words, "--json", cwd=job.folder, expect=0 if winner else 3).json
    assert (picked["winner"] or {}).get("id") == winner
    solid = page.locator("#plot .trial:not(.out)").evaluate_all("all => all.map(c => +c.dataset.trial)")
    assert solid == [trial["id"] for trial in picked["trials"] if trial["status"] == "eligible"]
    assert page.locator("#excluded tbody tr").count() == sum(picked["excluded"].values())
    return winner


def sweep(page):
    """The winner and the number of eligible routes at each of the slider's stops."""
    return page.evaluate(
        """() => Array.from({length: +slider.max + 1}, (_, stop) => {
            slider.value = stop;
            slider.dispatchEvent(new Event("input"));
            return [verdict.dataset.winner, parseInt(eligible.textContent)];
        })"""
    )


@pytest.mark.parametrize("metric", ["rel-l2", "linf"])
def test_the_slider_finds_the_same_winners_as_pick(job, open_page, metric):
    tune_with_set_times(job)
    page = open_page(job.report)
    assert page.input_value("#tolerance") == "0"
    assert run_shown_command(job, page) == 1
    page.select_option("#metric", metric)

    winners, counts = zip(*sweep(page), strict=True)
    assert list(counts) == sorted(counts) and (counts[0], counts[-1]) == (3, 9)
    changes = [stop for stop in range(1, len(winners)) if winners[stop] != winners[stop - 1]]
    assert len(changes) >= 2 and len(list(groupby(winners))) == len(set(winners))
    for stop in changes:
        page.fill("#slider", str(stop))
        assert run_shown_command(job, page) == int(winners[stop])
        page.press("#slider", "ArrowLeft")
        assert run_shown_command(job, page) == int(winners[stop - 1])


def test_the_winner_changes_exactly_at_a_trials_loss(job, open_page):
    tune_with_set_times(job)
    page = open_page(job.report)
    frontier = job.ridgeline("inspect", job.study, "--json").json["frontier"]
    for step in frontier[:-1]:
        page.fill("#tolerance", repr(step["loss"]))
        assert run_shown_command(job, page) == step["id"]
        page.fill("#tolerance", repr(float(np.nextafter(step["loss"], 0))))
        assert run_shown_command(job, page) != step["id"]
    for step in frontier:
        page.click(f"#frontier [data-trial='{step['id']}']")
        assert shown_winner(page) == step["id"]
    page.fill("#tolerance", "-1")
    assert page.get_attribute("#tolerance", "aria-invalid") == "true"
    assert "--tolerance 0 " in page.inner_text("#command")


def test_knobs_layers_and_conditions_are_shown_and_names_stay_text(job, open_page):
    assert tune_with_set_times(job)["layers_timed"]
    page = open_page(job.report)
    assert IMAGE in page.inner_text("#validity")
    assert "rel-l2 loss" in page.inner_text("#excluded")
    effects = page.locator("#effects tbody tr").all_inner_texts()
    assert len(effects) == 2
    assert "-gelu@second=tanh" in effects[0] and "2.00" in effects[0]
    assert "-gelu@first=tanh" in effects[1] and "1.25" in effects[1]
    assert "Left the plan as it was: -fuse_bias=off" in page.inner_text("#idle")

    page.press("#slider", "End")
    assert "2.50" in page.inner_text("#verdict")
    row = page.locator("#layers tbody tr", has_text=SCRIPT).inner_text()
    assert row.count("fp32") == 2 and row.count("s\n") >= 2
    for value in job.ridgeline("inspect", job.study, "--json").json["conditions"].values():
        assert value in page.inner_text("#validity")
    page.click("#all summary")
    page.wait_for_selector("#trials tbody tr:nth-child(8)")
    page.dispatch_event("#plot [data-trial='1']", "pointermove")
    assert "the default route" in page.inner_text("#tip")
    assert page.title() == "model.onnx: Ridgeline report"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_tune_reports_lowered_layers_and_failed_routes(ridgeline, tmp_path, open_page):
    job = Job(ridgeline, tmp_path)
    report = tmp_path / "report.html"
    routes = "--routes=-precision=[fp32|int8] -tactic@softmax=[auto|highway:nonesuch=1]"
    tuned = job.tune(routes, "--search", "fast", "--report", report, "--json", tolerance=0).json
    assert tuned["report"] == str(report)
    page = open_page(report)
    assert run_shown_command(job, page) == tuned["winner"]["id"]
    assert "It does not apply: tactic 'highway:nonesuch=1' does not fit" in page.inner_text("#excluded")

    edit_study(job, "UPDATE trials SET relative = 0.5, noise = 0.001 WHERE route = '-precision=int8'")
    ridgeline("report", job.study, "-o", report)
    page = open_page(report)
    page.press("#slider", "End")
    _, before, after, _ = page.locator("#layers tbody tr", has_text="MatMul").locator("td").all_inner_texts()
    assert "fp32" in before and "int8" not in before and "int8" in after


def test_a_study_with_bounds_and_a_tolerance_for_each_output(job, open_page):
    tune_with_set_times(job, "--tolerance", "y:linf=1")
    page = open_page(job.report)
    assert "--tolerance" not in page.inner_text("#command")
    tuned = run_shown_command(job, page)
    page.press("#slider", "End")
    assert run_shown_command(job, page) != tuned
    page.click("#reset")
    assert shown_winner(page) == tuned

    job.tune(*ROUTES, "--max-memory", 1, "--report", job.report, expect=3)
    page = open_page(job.report)
    page.press("#slider", "End")
    assert run_shown_command(job, page) is None
    assert "over --max-memory of 1 B" in page.inner_text("#excluded")


def test_without_its_model_a_report_lacks_only_the_layers_times(job, ridgeline, open_page):
    tune_with_set_times(job)
    moved = job.model.rename(job.folder / "moved.onnx")
    result = ridgeline("report", job.study, "-o", job.report, "--json")
    assert not result.json["layers_timed"] and "Give --model" in result.stderr
    page = open_page(job.report)
    assert "could not be timed" in page.inner_text("#layer-note")
    assert SCRIPT in page.inner_text("#layers")

    assert ridgeline("report", job.study, "-o", job.report, "--model", moved, "--json").json["layers_timed"]
    assert run_shown_command(job, open_page(job.report)) == 1

    old = shutil.copy(FIXTURES / "study/v1/tiny.study", job.folder / "old.study")
    ridgeline("report", old, "-o", job.report)
    assert shown_winner(open_page(job.report)) == ridgeline("inspect", old, "--json").json["winner"]["id"]


def test_it_shows_the_worst_samples_the_changed_labels_and_the_floors(job, open_page):
    tune_with_set_times(job)
    page = open_page(job.report)
    assert "--data" in page.inner_text("#sample-note")
    floors = page.locator("#layers .floor").all_inner_texts()
    assert floors and all(float(text.split()[0][:-1]) > 0 for text in floors)

    samples = [{**inputs, "y": reference_outputs(job.model, inputs)[0]} for inputs in INPUTS]
    samples[1]["y"] *= 2
    before = samples[2]["y"][7].argmax()
    samples[2]["y"][7, (before + 1) % 16] = 9
    data = save_samples(job.folder / "judged", samples)
    (data / "sample_2.npz").rename(data / "<img src=x>.npz")
    job.ridgeline("report", job.study, "-o", job.report, "--data", data)
    page = open_page(job.report)
    first, second = (page.locator("#worst tbody tr").nth(i).inner_text().split("\t") for i in range(2))
    assert (first, second[0]) == (["sample_1", "y", "rel-l2", "0.5"], "<img src=x>")
    [changed] = page.locator("#labels tbody tr").all_inner_texts()
    assert changed.split("\t") == ["<img src=x>", "y", "7", str((before + 1) % 16), str(before)]
    job.ridgeline("report", job.study, "-o", job.report, "--data", job.folder / "absent", expect=2)


def test_bad_input_leaves_every_file_as_it_was(ridgeline, tmp_path):
    job = Job(ridgeline, tmp_path)
    job.tune("--routes=-fuse_bias=off")
    report = job.engine.with_name("report.html")
    report.write_text("<title>Ridgeline report</title>")
    before, model = job.files(), job.model.read_bytes()
    mistakes = [
        ([job.engine, "-o", report], "is not a study"),
        ([job.study, "-o", job.study], "two files"),
        ([job.study, "-o", job.engine], "would replace it"),
        ([job.study, "-o", job.data / "sample_0.npz"], "would replace it"),
        ([job.study, "-o", job.model], "two files"),
        ([job.study, "-o", tmp_path / "absent/report.html"], "absent"),
        ([job.study, "-o", report, "--device", "tpu"], "no device 'tpu'"),
        ([job.study, "-o", report, "--model", write_model(tmp_path / "other.onnx", 1)], "another model"),
    ]
    for arguments, words in mistakes:
        assert words in ridgeline("report", *arguments, expect=2).stderr
    assert (job.files(), job.model.read_bytes()) == (before, model)
