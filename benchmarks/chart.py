"""python -m benchmarks.chart: draws docs/benchmark.svg from the last run."""

import json

import matplotlib.pyplot as plt

from benchmarks.clients import FLOOR, TAILRACE
from benchmarks.server import ROOT

_TITLES = {"burst": "4,000 tokens at once", "paced": "50 streams, a token every 20 ms"}


def main() -> None:
    figures = json.loads((ROOT / "build" / "benchmark.json").read_text(encoding="utf-8"))["figures"]
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tailrace", "font.size": 10})
    figure, panels = plt.subplots(1, 2, figsize=(9, 2.8), sharey=True, layout="constrained")
    order = None
    for panel, (suite, title) in zip(panels, _TITLES.items(), strict=True):
        costs = {
            f["subject"]: f["value"] for f in figures if (f["suite"], f["case"]) == (suite, "chat")
        }
        del costs[FLOOR]
        order = order or sorted(costs, key=costs.get, reverse=True)
        colours = ["#0b7285" if name == TAILRACE else "#adb5bd" for name in order]
        bars = panel.barh(order, [costs[name] for name in order], color=colours)
        panel.bar_label(
            bars, fmt=lambda cost: f"{cost:.1f}" if cost < 10 else f"{cost:.0f}", padding=3
        )
        panel.set(title=title, xticks=[], xmargin=0.12)
        panel.tick_params(left=False)
        panel.spines[:].set_visible(False)
    figure.suptitle("Client CPU per token, in microseconds (chat completions; lower is better)")
    figure.savefig(ROOT / "docs" / "benchmark.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
