"""Draws the results of `python -m mxop bench --json` as docs/benchmark.svg. Needs matplotlib.

Usage: python -m benchmarks.chart RESULTS.json
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

from matplotlib import pyplot

TICKS = [1, 2, 4, 8, 16]


def main(results: str) -> None:
    report = json.loads(Path(results).read_text())
    labels = [case["case"] for case in report["cases"]]
    ratios = [case["ratio"] for case in report["cases"]]
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "mxop", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(8, 1 + 0.27 * len(labels)), layout="constrained")
    bars = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color="#2f6db0")
    axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [str(tick) for tick in TICKS])
    axes.set_xlim(min(0.9, min(ratios) / 1.2), max(ratios) * 1.25)
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"times as fast as the faster peer, on {report['threads']} threads")
    figure.savefig(Path(__file__).parents[1] / "docs/benchmark.svg", metadata={"Date": None})


if __name__ == "__main__":
    main(sys.argv[1])
