"""Where a suite's plain engines lose the most time to their layers' floors."""

from collections import defaultdict
from collections.abc import Sequence

from results import Row, Sheet
from tables import figure, markdown

MOST_FLOORS = 5
SHOWN_KINDS = 12


def floor_ms(layer: Row) -> float:
    return float(layer["floor_ms"] + layer["launch_ms"])


def kind_of(layer: Row) -> tuple[str, str]:
    return layer["op"], layer["tactic"].partition(":")[0]


def kinds_table(engines: dict[str, list[Row]]) -> str:
    """Each workload counts equally, as it does in the geometric mean."""
    lost: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for name, layers in engines.items():
        total = sum(layer["ms"] for layer in layers)
        for layer in layers:
            lost[kind_of(layer)][name] += max(0, layer["ms"] - floor_ms(layer)) / total
    lines = []
    for kind, shares in sorted(lost.items(), key=lambda item: -sum(item[1].values()))[:SHOWN_KINDS]:
        worst = max(shares, key=shares.__getitem__)
        lines.append([*kind, f"{sum(shares.values()) / len(engines):.1%}", f"{worst}, {shares[worst]:.0%}"])
    return markdown(["Operator", "Provider", "Share of the time that is lost", "Most of all in"], lines)


def layers_table(engines: dict[str, list[Row]]) -> str:
    """A workload's slow layers of one kind share a line, which names the slowest."""
    found = []
    for name, layers in engines.items():
        slow: dict[tuple[str, str], list[Row]] = defaultdict(list)
        for layer in layers:
            if layer["last_resort"] or layer["ms"] > MOST_FLOORS * floor_ms(layer):
                slow[kind_of(layer)].append(layer)
        for kind, group in slow.items():
            ms, worst = sum(layer["ms"] for layer in group), max(group, key=lambda layer: layer["ms"])
            share = ms / sum(layer["ms"] for layer in layers)
            over = f"{ms / sum(map(floor_ms, group)):.0f}x" + (
                ", a last resort" if any(layer["last_resort"] for layer in group) else ""
            )
            found.append(
                (
                    share,
                    [name, *kind, str(len(group)), figure(ms), f"{share:.0%}", over, f"`{worst['name']}`"],
                )
            )
    header = ["Workload", "Operator", "Provider", "Layers", "ms", "Share", "Over the floor", "The slowest"]
    if not found:
        return f"No layer takes over {MOST_FLOORS} times its floor, or runs on a last resort."
    return markdown(header, [line for _, line in sorted(found, reverse=True)])


def gaps(sheet: Sheet, names: Sequence[str]) -> str:
    engines = {name: layers for name in names if (layers := sheet.get((name, "plain"), {}).get("layers"))}
    return f"{kinds_table(engines)}\n\n{layers_table(engines)}" if engines else ""
