"""The figures of a report: the metrics of one run, or a comparison of many runs."""

import io
import math
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from embodied_sac.reporting.groups import Group
from embodied_sac.reporting.runs import Columns

FORMATS = (".png", ".pdf", ".svg")
BINS = 400
COLOURS = 10
PANELS = {
    "return": ("train/return", "eval/return"),
    "success": ("train/success", "eval/success", "train/unassisted_success"),
    "critic loss": ("train/critic_loss",),
    "actor loss": ("train/actor_loss",),
    "alpha loss": ("train/alpha_loss",),
    "alpha": ("train/alpha",),
    "entropy": ("train/entropy", "train/target_entropy"),
    "Q against the realised discounted return": ("eval/q", "eval/discounted_return"),
    "fitness": ("train/fitness_mean", "train/fitness_max"),
    "update norm": ("train/update_norm",),
    "intervention rate": ("train/intervention_rate",),
    "policy age, updates": ("train/policy_age",),
}
WITHOUT_PANEL = re.compile(
    r"updates|time/.*|(train|eval)/(length|return_std|success_once|unassisted_success|q|value|(ended_)?episodes|fitness_std"
    r"|(\w+_)?(lr|grad_norm))"
)
"""Metrics that match appear only in the CSV file, unless `PANELS` lists them. Any other metric that `PANELS` lacks,
such as a user's, gets a panel of its own."""
MOST_PANELS = 35
STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


@contextmanager
def styled(suffix: str) -> Iterator[None]:
    """Apply the report's matplotlib style, in which text is drawn literally and never parsed as a formula."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        if suffix.lower() in (".html", ".svg"):
            # These formats use the viewer's fonts, so a glyph that matplotlib lacks does not matter.
            warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def rendered(figure: Figure, suffix: str, caption: Sequence[str] = ()) -> bytes:
    if caption:
        figure.text(0.01, -0.01, "\n".join(caption), va="top", family="monospace", size=8)
    memory = io.BytesIO()
    figure.savefig(memory, format=suffix[1:].lower(), dpi=110, bbox_inches="tight" if caption else None)
    return memory.getvalue()


def series(tables: Sequence[Columns]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return each metric as (env steps, values). A long series is averaged down to `BINS` points."""
    found = {}
    for table in tables:
        for name in table.keys() - {"env_steps"}:
            points = np.stack([table["env_steps"], table[name]])[:, np.isfinite(table[name])]
            starts = np.unique(np.linspace(0, points.shape[1], BINS, endpoint=False).astype(int))
            if points.size:
                x, y = np.add.reduceat(points, starts, 1) / np.diff([*starts, points.shape[1]])
                found[name] = x, y
    return found


def run_figure(metrics: dict[str, tuple[np.ndarray, np.ndarray]], seconds: dict[str, float]) -> Figure:
    panels = {title: shown for title, names in PANELS.items() if (shown := [name for name in names if name in metrics])}
    drawn = {name for names in PANELS.values() for name in names}
    others = [name for name in sorted(metrics) if name not in drawn and not WITHOUT_PANEL.fullmatch(name)]
    panels |= {name + " " * (name in panels): [name] for name in others[: MOST_PANELS - len(panels)]}
    rows = math.ceil((len(panels) + 1) / 3)
    figure = Figure((12, 2.9 * rows), layout="constrained")
    for place, (title, names) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, 3, place + 1, title=title)
        for name in names:
            is_backdrop = name in ("train/return", "train/success") and len(names) > 1
            marker = "." if len(metrics[name][0]) < 30 else ""
            axes.plot(*metrics[name], label=name, marker=marker, linewidth=1.3, alpha=0.45 if is_backdrop else 1)
        if len(names) > 1:
            axes.legend()
        _against(axes, "environment steps")
    axes = figure.add_subplot(rows, 3, len(panels) + 1, title="where the time went", xlabel="seconds")
    bars = axes.barh(list(seconds), list(seconds.values()))
    axes.bar_label(bars, [f"{value / (sum(seconds.values()) or 1):.0%}" for value in seconds.values()], padding=3)
    axes.margins(x=0.15)
    axes.invert_yaxis()
    return figure


def comparison_figure(groups: Sequence[Group]) -> Figure:
    """Draw each task's return against env steps and against wall time, in one row of plots per task.

    If there are at most ten labels, each keeps its colour across tasks. Groups ranked below tenth are grey.
    """
    tasks = {task: list(own) for task, own in groupby(groups, lambda group: group.task)}
    labels = list(dict.fromkeys(group.label for group in groups))
    legends = {task: _legend(own[:COLOURS]) for task, own in tasks.items()}
    heights = [
        max(3.4, 0.9 + sum(0.07 + 0.14 * len(entry.split("\n")) for entry in legend)) for legend in legends.values()
    ]
    figure = Figure((12, sum(heights)), layout="constrained")
    for (task, own), row in zip(
        tasks.items(), figure.subplots(len(tasks), 2, squeeze=False, sharey="row", height_ratios=heights), strict=True
    ):
        for rank, group in reversed(list(enumerate(own))):
            colour = f"C{labels.index(group.label) if len(labels) <= COLOURS else rank}" if rank < COLOURS else "0.85"
            for axes, (x, estimate) in zip(row, (group.by_steps, group.by_seconds), strict=True):
                axes.plot(
                    x,
                    estimate[0],
                    color=colour,
                    marker="." if len(x) < 30 else "",
                    linestyle="-" if group.is_complete else "--",
                )
                if rank < COLOURS:
                    axes.fill_between(x, *estimate[1:], color=colour, alpha=0.15, linewidth=0)
        row[1].legend(row[1].lines[::-1][:COLOURS], legends[task], loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)
        row[0].set(title=textwrap.fill(task, 60), ylabel=own[0].metric)
        _against(row[0], "environment steps")
        _against(row[1], "wall time, seconds")
    return figure


def _legend(groups: Sequence[Group]) -> list[str]:
    """Return a legend entry for each group. A dotted key is cut to its last part, unless another key shares it."""
    keys = {key for group in groups for key in re.findall(r"(\S+?)=", group.label)}
    lasts = Counter(key.rpartition(".")[2] for key in keys)

    def short(match: re.Match[str]) -> str:
        return f"{last if lasts[last := match[1].rpartition('.')[2]] == 1 else match[1].removeprefix('algorithm.')}="

    labels = (re.sub(r"(\S+?)=", short, group.label) for group in groups)
    return [
        textwrap.fill(f"{rank + 1}. (n={groups[rank].seeds}) {label}", 44, max_lines=6)
        for rank, label in enumerate(labels)
    ]


def _against(axes: Axes, label: str) -> None:
    axes.set_xlabel(label)
    axes.set_xlim(left=0)
    if axes.get_xlim()[1] > 1000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
