"""Draws results of `python -m mxop bench --json` as docs/benchmark.svg. Needs matplotlib.

Usage: python scripts/draw_benchmark.py RESULTS.json...
"""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib import pyplot

TICKS = [1, 2, 4, 8, 16, 32]
STEPS = "Whole training steps, against stock MXNet"
OPERATORS = "Operators, against the faster of stock MXNet and PyTorch"


def _draw(axes: Any, title: str, ratios: dict[str, float]) -> None:
    labels = sorted(ratios, key=ratios.__getitem__)
    color = "#c8552b" if title == STEPS else "#2f6db0"
    bars = axes.barh(labels, [ratios[label] - 1 for label in labels], left=1, color=color)
    axes.bar_label(bars, [f"{ratios[label]:.1f}" for label in labels], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.08, y=0.2 / len(labels))
    axes.set_title(title, loc="left", fontweight="bold")
    axes.spines[["top", "right"]].set_visible(False)


def main(*results: str) -> None:
    reports = [json.loads(Path(path).read_text()) for path in results]
    panels: dict[str, dict[str, float]] = {}
    for report in reports:
        ratios = {c["case"]: c["ratio"] for c in report["cases"] if c["operator"] != "model"}
        panels.setdefault(STEPS if report.get("table") == "models" else OPERATORS, {}).update(
            ratios
        )
    heights = [len(ratios) + 1 for ratios in panels.values()]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "mxop", "font.size": 9})
    figure = pyplot.figure(figsize=(8.5, 0.8 + 0.21 * sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    axes = grid[-1, 0]
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [str(tick) for tick in TICKS])
    axes.minorticks_off()
    axes.set_xlabel(f"times as fast, on {reports[0]['threads']} threads")
    for (panel,), (title, ratios) in zip(grid, panels.items()):
        _draw(panel, title, ratios)
    figure.savefig(Path(__file__).parents[1] / "docs/benchmark.svg", metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
