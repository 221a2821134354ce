"""The results as Markdown. A ratio is the peer's time over Ridgeline's, so one below 1 is a loss."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

from results import Row, Sheet
from suites import JOBS, suites

PEERS = {
    "cuda": {"eager_fp16": "Eager", "compiled_fp16": "Compiled"},
    "cpu": {"onnxruntime_fp32": "ONNX Runtime", "openvino_fp32": "OpenVINO"},
}
TRAFFIC_PEERS = {"cuda": "Eager PyTorch", "cpu": "ONNX Runtime"}
LIBRARIES = {"cudnn": "cuDNN", "onednn": "oneDNN"}


def markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """Short lines are filled, and a column with nothing in it is left out."""
    rows = [[*line, *[""] * (len(header) - len(line))] for line in lines]
    used = [i for i in range(len(header)) if any(row[i] for row in rows)]
    return "\n".join(
        f"| {' | '.join(row[i] for i in used)} |" for row in [header, ["---"] * len(header), *rows]
    )


def figure(value: float | None, digits: int = 3) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if value >= 10 ** (digits - 1) else f"{value:#.{digits}g}"


def times(ratio: float | None) -> str:
    return "" if ratio is None else f"**{ratio:.2f}x**" if ratio < 1 else f"{ratio:.2f}x"


def mean_of(ratios: Iterable[float | None], count: int) -> str:
    known = [ratio for ratio in ratios if ratio is not None]
    if not known:
        return ""
    return times(statistics.geometric_mean(known)) + (f" over {len(known)}" if len(known) < count else "")


def our_ms(sheet: Sheet, name: str, phase: str) -> float | None:
    row, peers = (sheet.get((name, key), {}) for key in (phase, "peers"))
    # A time that the same engine took in turn with the peers is the one to compare with theirs.
    in_turn = (
        peers.get("ridgeline") if phase == "plain" and peers.get("commit") == row.get("commit") else None
    )
    ms: float | None = (in_turn or row).get("ms")
    return ms


def peers_ms(sheet: Sheet, name: str, device: str) -> list[float | None]:
    return [sheet.get((name, "peers"), {}).get(peer, {}).get("ms") for peer in PEERS[device]]


def ratio_of(sheet: Sheet, name: str, device: str, phase: str = "plain") -> float | None:
    """Against the better peer."""
    if name in JOBS:
        row = sheet.get((name, "traffic"), {})
        return row["peer"]["seconds"] / row["ridgeline"]["seconds"] if "ridgeline" in row else None
    if "failed" in sheet.get((name, "peers"), {}):
        return None
    ours, theirs = our_ms(sheet, name, phase), min(filter(None, peers_ms(sheet, name, device)), default=None)
    return theirs / ours if ours and theirs else None


def origin(rows: Sequence[Row]) -> str:
    """The hardware, libraries and commit that the rows came from."""

    def listed(items: Iterable[str]) -> str:
        return ", ".join(dict.fromkeys(items))

    versions = [
        f"{LIBRARIES.get(name, name)} {version}"
        for row in rows
        for name, version in row.get("versions", {}).items()
        if name in LIBRARIES or not name.islower()
    ]
    commits = listed(row["commit"] for row in rows if row["phase"] != "peers")
    text = f"{listed([*(row['machine'] for row in rows), *versions])}. Commit {commits}."
    tunes = [row["settings"] for row in rows if row["phase"] == "tune"]
    budgets = listed(f"{tune['budget']:g} s at a tolerance of {tune['tolerance']:g}" for tune in tunes)
    return f"{text} Tuned for {budgets}." if tunes else text


def workloads_table(sheet: Sheet, names: Sequence[str], device: str) -> str:
    lines = []
    for name in names:
        plain, tune = (sheet.get((name, phase), {}) for phase in ("plain", "tune"))
        lines.append(
            [
                name,
                "failed" if "failed" in plain else figure(our_ms(sheet, name, "plain")),
                *map(figure, peers_ms(sheet, name, device)),
                times(ratio_of(sheet, name, device)),
                figure(plain.get("loss"), 2),
                "failed" if "failed" in tune else figure(tune.get("ms")),
                times(ratio_of(sheet, name, device, "tune")),
            ]
        )
    means = [
        mean_of((ratio_of(sheet, name, device, phase) for name in names), len(names))
        for phase in ("plain", "tune")
    ]
    header = [
        "Workload",
        "Ridgeline, ms",
        *(f"{peer}, ms" for peer in PEERS[device].values()),
        "Ratio",
        "Loss",
        "Tuned, ms",
        "Tuned ratio",
    ]
    return markdown(header, [*lines, ["Geometric mean", "", "", "", means[0], "", "", means[1]]])


def traffic_table(sheet: Sheet, names: Sequence[str], device: str) -> str:
    lines = []
    for name in names:
        row = sheet.get((name, "traffic"), {})
        if "ridgeline" not in row:
            lines.append([name, "failed" if row else ""])
            continue
        sides: list[Mapping[str, float]] = [row["ridgeline"], row["peer"]]
        lines.append(
            [
                name,
                *(figure(side["seconds"]) for side in sides),
                times(ratio_of(sheet, name, device)),
                *(
                    " / ".join(figure(side[key], 2) for side in sides)
                    for key in ("first_round_s", "first_answer_s", "memory_mib")
                ),
                f"{row['loss']:.2g} / {row['peer_loss']:.2g}",
            ]
        )
    header = [
        "Job",
        "Ridgeline, s",
        f"{TRAFFIC_PEERS[device]}, s",
        "Ratio",
        "First round, s",
        "First answer, s",
        "Memory, MiB",
        "Loss",
    ]
    mean = mean_of((ratio_of(sheet, name, device) for name in names), len(names))
    return markdown(header, [*lines, ["Geometric mean", "", "", mean]])


def suite_table(sheet: Sheet, names: Sequence[str], device: str) -> str:
    rows = [row for (name, _), row in sheet.items() if name in names]
    if not rows:
        return "This suite has not been measured."
    table = traffic_table if names[0] in JOBS else workloads_table
    return f"{table(sheet, names, device)}\n\n{origin(rows)}"


def headline(sheets: Mapping[str, Sheet]) -> str:
    """A line for each device and suite."""
    against = {"cuda": "Eager or compiled PyTorch, FP16", "cpu": "ONNX Runtime or OpenVINO, FP32"}
    titles = {
        "ten": "Ten common models",
        "twelve": "Twelve deployed models",
        "eight": "Eight of other families",
        "traffic": "Changing traffic",
    }
    lines = []
    for device, sheet in sheets.items():
        for suite, names in suites(device).items():
            ratios = [ratio for name in names if (ratio := ratio_of(sheet, name, device))]
            if not ratios:
                continue
            machine = next(row["machine"] for (name, _), row in sheet.items() if name in names)
            failed = sum(
                name in names and phase != "tune" and "failed" in row for (name, phase), row in sheet.items()
            )
            tuned = [] if suite == "traffic" else [ratio_of(sheet, name, device, "tune") for name in names]
            lines.append(
                [
                    machine,
                    titles[suite],
                    TRAFFIC_PEERS[device] if suite == "traffic" else against[device],
                    mean_of(ratios, len(names)),
                    f"{min(ratios):.2f}x to {max(ratios):.2f}x",
                    f"{sum(ratio < 1 for ratio in ratios)} of {len(names)}"
                    + (f", and {failed} failed" if failed else ""),
                    mean_of(tuned, len(names)),
                ]
            )
    return markdown(["Device", "Suite", "Against", "Plain build", "Range", "Slower", "Tuned"], lines)
