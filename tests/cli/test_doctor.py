"""`doctor`."""

import os
import shutil


def test_it_lists_the_device_with_its_libraries(ridgeline, device):
    [found] = [
        d
        for d in ridgeline("doctor", "--json").json["devices"]
        if d["device"] in (device, "cuda:0") and d["kind"] == device
    ]
    assert "fp32" in found["precisions"]
    text = ridgeline("doctor").stdout
    assert found["name"] in text
    assert found["versions"]
    assert all(version in text for version in found["versions"].values())


def test_it_says_what_to_do_about_all_that_is_missing(ridgeline):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    facts = ridgeline("doctor", "--json", env=hidden).json
    text = ridgeline("doctor", env=hidden).stdout
    [gpu] = [entry for entry in facts["unusable"] if entry["device"] == "cuda:0"]
    assert gpu["reason"] in text
    assert len(facts["libraries"]) == 5
    for library in facts["libraries"]:
        assert library["path" if library["found"] else "remedy"] in text


def test_it_notices_the_cudnn_of_a_pytorch_for_cuda_12(ridgeline, tmp_path):
    folder = tmp_path / "nvidia/cudnn/lib"
    folder.mkdir(parents=True)
    # Any library serves under that name, if the back end has not loaded the real one.
    libraries = {row["file"]: row for row in ridgeline("doctor", "--json").json["libraries"]}
    stand_in = libraries["libcudnn.so.9"].get("path") or next(ridgeline.path.parents[1].glob("lib/*_base.so"))
    shutil.copy(stand_in, folder / "libcudnn.so.9")
    env = {"LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    if libraries["libcudnn.so.9"]["found"]:
        env["LD_PRELOAD"] = str(folder / "libcudnn.so.9")
    assert ridgeline("doctor", "--json", env=env).json["conflicts"] == []
    (tmp_path / "nvidia_cudnn_cu12-9.1.0.dist-info").mkdir()
    assert "nvidia-cudnn-cu12" in ridgeline("doctor", env=env).stdout
