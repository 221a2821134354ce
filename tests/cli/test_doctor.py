"""`doctor`."""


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
