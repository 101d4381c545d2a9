"""Draw docs/speed.png from the first table of docs/performance.md: `python -m benchmarks.chart`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"


def main():
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (\w+) \| [\d.,]+ \| [\d.,]+ \| ([\d.]+)× \|", page.split("## A step of your own")[0], re.M)
    networks = dict(re.findall(r"^\| (\w+) \| (\d+(?:-\d+)+) ", page, re.M))
    figure = Figure((6.4, 2.7), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh([f"{name}, {networks[name]}" for name, _ in rows], [float(ratio) for _, ratio in rows], height=0.65)
    ax.bar_label(bars, fmt="%.1f×", padding=3)
    ax.axvline(1, color="black", linewidth=1)
    ax.set_xlabel("Training speed, where JAX at its best is 1")
    ax.invert_yaxis()
    ax.margins(x=0.1)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "speed.png", dpi=110)


if __name__ == "__main__":
    main()
