"""Draws the speed-ups as bars."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure


def draw(speedups: dict[str, float], file: Path) -> None:
    figure = Figure(figsize=(7, 0.8 + 0.24 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    names = sorted(speedups, key=speedups.__getitem__)
    axes.bar_label(axes.barh(names, [speedups[name] for name in names], color="#3572a5"), fmt="%.1fx", padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Times faster than the fastest other merger")
    axes.margins(x=0.1, y=0.01)
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, metadata={"Date": None})
