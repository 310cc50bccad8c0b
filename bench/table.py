"""Lays the figures out as one Markdown table, and judges each target."""

from dataclasses import dataclass, field

from .measure import Figures
from .workloads.base import Scenario


@dataclass
class Row:
    scenario: Scenario
    figures: dict[str, Figures] = field(default_factory=dict)
    """By the peer's name."""
    failed: set[str] = field(default_factory=set)

    def ratio(self, peer: str) -> float | None:
        """How many times as fast as the peer engine is."""
        ours, theirs = self.figures.get("engine"), self.figures.get(peer)
        return theirs.seconds / ours.seconds if ours and theirs else None

    def cell(self, peer: str) -> str:
        figures = self.figures.get(peer)
        if figures is None:
            return "failed" if peer in self.failed else "–"
        time = f"{figures.seconds:.2f} s" if figures.seconds >= 1 else f"{figures.seconds * 1000:.1f} ms"
        ratio = None if peer == "engine" else self.ratio(peer)
        text = f"{time}, {figures.megabytes:.0f} MB" + (f" (**{ratio:.2f}×**)" if ratio else "")
        return text + (f", sends {figures.sent[0] / 1e6:.2f} MB" if figures.sent else "")

    def beyond_script(self, least: float) -> tuple[str, bool | None]:
        target = f"beyond the script, {least:g}× the better of nix and bazel"
        rivals = [self.figures[name].seconds for name in ("nix", "bazel") if name in self.figures]
        if not (rivals and "engine" in self.figures and "script" in self.figures):
            return target, None
        own = self.figures["script"].seconds
        ours, theirs = self.figures["engine"].seconds - own, min(rivals) - own
        return f"{target} ({ours:.2f} s and {theirs:.2f} s)", ours * least <= theirs

    def targets(self, rows: list["Row"]) -> str:
        judged: list[tuple[str, bool | None]] = []
        for peer, least in self.scenario.faster_than.items():
            ratio = self.ratio(peer)
            judged.append((f"{least:g}× {peer}", None if ratio is None else ratio >= least))
        for peer, times in self.scenario.at_most_times.items():
            ratio = self.ratio(peer)
            target = f"at most {times:g}× {peer}'s time" + (f" (is {1 / ratio:.2f}×)" if ratio else "")
            judged.append((target, None if ratio is None else 1 / ratio <= times))
        if least := self.scenario.beyond_script or 0:
            judged.append(self.beyond_script(least))
        for label, times in self.scenario.under_times_row.items():
            ours = self.figures.get("engine")
            other = next((row.figures.get("engine") for row in rows if row.scenario.label == label), None)
            ratio = ours.seconds / other.seconds if ours and other else None
            target = f"under {times:g}× “{label}”" + (f" (is {ratio:.2f}×)" if ratio else "")
            judged.append((target, None if ratio is None else ratio < times))
        if most := self.scenario.within_megabytes:
            ours = self.figures.get("engine")
            judged.append((f"within {most} MB", None if ours is None else ours.megabytes <= most))
        if limit := self.scenario.sends_under:
            ours = self.figures.get("engine")
            share = ours.sent[0] / ours.sent[1] if ours and ours.sent else None
            target = f"under {limit:.0%} of the first push's bytes" + (f" (is {share:.2%})" if share else "")
            judged.append((target, None if share is None else share < limit))
        verdicts = {True: "met", False: "**missed**", None: "not measured"}
        return "; ".join(f"{target}: {verdicts[is_met]}" for target, is_met in judged)


def table(rows: list[Row], peers: list[str]) -> str:
    lines = [["workload", *peers, "target"]]
    lines += [[row.scenario.label, *map(row.cell, peers), row.targets(rows)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
