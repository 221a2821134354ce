#!/usr/bin/env python3
"""Rewrites the tables of the README and docs/performance.md from the published results.

A table stands between the comments `<!-- table: NAME -->` and `<!-- end -->`. A suite's comes from
bench/published/DEVICE.jsonl, and a study's from what its command printed, in bench/published/NAME.md.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

from machines import commit, machine
from results import PUBLISHED, read_rows, sheet_of
from suites import suites
from tables import headline, suite_table

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs/performance.md"]
DEVICES = ("cuda", "cpu")
# The device of each study, and its arguments to ./dev.
STUDIES = {
    "frontier": ("cpu", "frontier --budget 30 --tolerances 0.01 0.05"),
    "tuner": ("cpu", "tuner resnet18_b1 efficientnet_b0_b8 deeplabv3_mnv3_b1 minilm_b1 yolo_s_b1 --long 100"),
    "new_inputs": ("cpu", "new-inputs --budget 15 --jobs 2"),
    "routes": ("cpu", "routes"),
    "heuristic_cuda": ("cuda", "heuristic --device cuda"),
    "heuristic_cpu": (
        "cpu",
        "heuristic --device cpu --engines resnet18_b1 efficientnet_b0_b8 deeplabv3_mnv3_b1 minilm_b1",
    ),
    "scaling": ("cpu", "scaling"),
    "busy": ("cpu", "busy"),
}


def merge(path: Path) -> None:
    """Adds a run's results to the published ones, without their layers or the machine's folders."""
    rows = [{key: value for key, value in row.items() if key != "layers"} for row in read_rows(path)]
    usual = [
        row
        for row in rows
        if not row["settings"].get("args") and row["settings"].get("mode", "default") == "default"
    ]
    if len(usual) < len(rows):
        print(
            f"{len(rows) - len(usual)} rows had --tune-args or --peers-mode, and are left out",
            file=sys.stderr,
        )
    rows = usual
    for row in (row for row in rows if "failed" in row):
        row["failed"] = re.sub(r"(?<!\w)/\S*/", "", row["failed"])
    for device in {row["settings"]["device"] for row in rows}:
        file = PUBLISHED / f"{device}.jsonl"
        sheet = sheet_of([*read_rows(file), *(row for row in rows if row["settings"]["device"] == device)])
        file.write_text("".join(json.dumps(sheet[key]) + "\n" for key in sorted(sheet)))


def measure(study: str) -> int:
    """A study that misses a target is published all the same, but not one that broke off."""
    device, arguments = STUDIES[study]
    origin = f"`./dev {arguments}` on {machine(device)}. Commit {commit()}."
    done = subprocess.run(
        [ROOT / "dev", *shlex.split(arguments)], stdout=subprocess.PIPE, text=True, check=False
    )
    tables = re.findall(r"(?:^\|.*\n)+", done.stdout, re.MULTILINE)
    print(done.stdout)
    file, text = PUBLISHED / f"{study}.md", "\n".join([*tables, origin]) + "\n"
    if done.returncode == 0 or (file.exists() and text.count("\n") >= file.read_text().count("\n")):
        file.write_text(text)
    return done.returncode


def refreshed(page: str) -> str:
    sheets = {device: sheet_of(read_rows(PUBLISHED / f"{device}.jsonl")) for device in DEVICES}
    tables = {file.stem: file.read_text().strip() for file in PUBLISHED.glob("*.md")}
    tables["headline"] = headline(sheets)
    for device, sheet in sheets.items():
        tables |= {
            f"{device}_{suite}": suite_table(sheet, names, device) for suite, names in suites(device).items()
        }
    return re.sub(
        r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)",
        lambda found: f"{found[1]}{tables[found[2]]}\n{found[3]}",
        page,
        flags=re.DOTALL,
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", nargs="*", type=Path, help="files from ./dev bench, to publish first")
    parser.add_argument(
        "--measure", nargs="+", default=[], choices=list(STUDIES), help="studies to run first"
    )
    args = parser.parse_args()
    if missing := [str(path) for path in args.results if not path.is_file()]:
        parser.error(f"there is no file {', '.join(missing)}")
    for path in args.results:
        merge(path)
    codes = [measure(study) for study in args.measure]
    for page in PAGES:
        page.write_text(refreshed(page.read_text()))
    return int(any(codes))


if __name__ == "__main__":
    sys.exit(main())
