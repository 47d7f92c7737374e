"""The report's charts, as SVG that takes its ink from the page."""

import warnings
from collections.abc import Mapping, Sequence
from io import StringIO
from typing import Any

import matplotlib
import polars as pl
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from reheard.common.text import one_line

_INK = "#123456"  # a stand-in, since Matplotlib knows no currentColor
_COLOURS = ("#3b82f6", "#f97316", "#10b981", "#d946ef", "#eab308", "#ef4444", "#06b6d4", "#8b5cf6")
_STYLE: Any = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "grid.color"), _INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), _INK),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "text.parse_math"), False),
    "svg.fonttype": "none",
    "font.size": 10,
    "axes.grid": True,
    "grid.alpha": 0.12,
    "legend.frameon": False,
    "svg.hashsalt": "reheard",
}
_MOST_CURVES = 60
MOST_ARMS = len(_COLOURS)


def cost_against_passes(arms: Sequence[Mapping[str, Any]]) -> Markup | None:
    points = [
        (n, arm)
        for n, arm in enumerate(arms[:MOST_ARMS])
        if arm["graded"] and arm["cost_usd"] is not None
    ]
    if not points:
        return None
    with matplotlib.rc_context(_STYLE):
        axes = _axes("Dollars a run", "Pass rate")
        for number, arm in points:
            x, y = arm["cost_usd"] / arm["runs"], arm["passes"] / arm["graded"]
            axes.scatter(
                x, y, s=90, color=_COLOURS[number], label=_label(arm), clip_on=False, zorder=3
            )
        axes.set(ylim=(0, 1), xlim=(0, axes.get_xlim()[1] * 1.15))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(lambda x, _: f"${x:,.8f}".rstrip("0").rstrip("."))
        return _svg(axes)


def token_curves(arms: Sequence[Mapping[str, Any]], calls: pl.DataFrame) -> Markup | None:
    """`calls` has `arm`, `run_index`, `round` and `prompt`."""
    if calls.is_empty():
        return None
    with matplotlib.rc_context(_STYLE):
        axes = _axes("Round", "Prompt tokens")
        for arm, colour in zip(arms, _COLOURS, strict=False):
            own = calls.filter(arm=arm["arm"]).sort("round")
            for run in own.filter(pl.col("run_index").rank("dense") <= _MOST_CURVES).partition_by(
                "run_index"
            ):
                axes.plot(run["round"], run["prompt"], color=colour, alpha=0.13, linewidth=0.8)
            median = own.group_by("round", maintain_order=True).agg(pl.col("prompt").median())
            axes.plot(
                median["round"], median["prompt"], color=colour, linewidth=2, label=_label(arm)
            )
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        return _svg(axes)


def _label(arm: Mapping[str, Any]) -> str:
    return one_line(arm["arm"], 36).lstrip("_")  # a legend skips what starts with one


def _axes(x: str, y: str) -> Axes:
    axes = Figure(figsize=(5.6, 3.7), layout="constrained").add_subplot()
    axes.set(xlabel=x, ylabel=y)
    return axes


def _svg(axes: Axes) -> Markup:
    drawing, figure = StringIO(), axes.get_figure(root=True)
    assert figure is not None
    figure.legend(loc="outside lower center", ncols=2, fontsize=9)  # inside, it passes for data
    with warnings.catch_warnings(action="ignore"):  # of glyphs that the browser's fonts will have
        figure.savefig(
            drawing,
            format="svg",
            transparent=True,
            metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")),
        )
    svg = drawing.getvalue()
    return Markup(svg[svg.index("<svg") :].replace(_INK, "currentColor"))  # Matplotlib escapes text
