"""`plot(model)`, and the panels that it is made of."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from seqfactor.core.ordering import IDENTIFIER_NAME, as_dates, coordinates, is_geometric
from seqfactor.numerics.products import Array
from seqfactor.report.findings import label_text
from seqfactor.report.result import Order, Result

BLUE, ORANGE, GREY = "#2166ac", "#d6600f", "#8a8f98"
_GROUPS = [BLUE, ORANGE, "#009e73", "#cc79a7", "#e6b800", "#56b4e9", "#5e3c99", "#333333"]
_BARS = 13


@cache
def _fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    wide = ("Noto Sans CJK JP", "Hiragino Sans", "Yu Gothic", "Microsoft YaHei", "IPAGothic")
    return ["DejaVu Sans", *(name for name in wide if name in installed), "sans-serif"]


@contextmanager
def style() -> Iterator[None]:
    """Our look, for figures made inside the block. Labels are plain text, never mathematics."""
    settings: Any = {
        "font.family": _fonts(),
        "font.size": 8.5,
        "axes.titlesize": 9,
        "axes.titlelocation": "left",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "text.parse_math": False,
        "text.usetex": False,
        "date.converter": "concise",
        "svg.fonttype": "none",
        "svg.hashsalt": "seqfactor",
    }
    with rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser brings its own fonts
        yield


def short(label: Any) -> str:
    text = " ".join(label_text(label).split())
    return text if len(text) <= 26 else text[:25] + "…"


def log_scale(ax: Axes, which: str) -> None:
    getattr(ax, f"set_{which}scale")("log")
    axis = getattr(ax, f"{which}axis")
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    low, high = axis.get_view_interval()
    few_decades = high < 8 * low
    axis.set_minor_formatter(FuncFormatter(lambda value, _: f"{value:g}" if few_decades else ""))


def draw_curve(
    ax: Axes,
    labels: pd.Index,
    values: Array,
    colours: pd.Series | None = None,
    as_listed: bool = False,
    band: Array | None = None,
) -> None:
    """Values along an ordered axis, placed by what its labels stand for, or else as listed."""
    found, dates = (None, None) if as_listed else (coordinates(labels, None), as_dates(labels))
    x = np.arange(len(labels)) if found is None else found.values
    ranking = np.argsort(x, kind="stable")
    x, values = (x if dates is None else dates.to_numpy())[ranking], values[ranking]
    marker = "o" if len(x) <= 30 and colours is None else ""
    ax.plot(x, values, color=BLUE if colours is None else "#c9ccd1", lw=1.3, marker=marker, ms=3)
    if band is not None:
        ax.fill_between(
            x, *band[:, ranking], color=BLUE, alpha=0.18, lw=0, rasterized=len(x) > 2000
        )
    if colours is not None:
        _scatter(ax, x, values, colours.iloc[ranking], legend=True)
    if found is None:
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        names = dict(enumerate(labels))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda at, _: short(names.get(at, ""))))
        ax.tick_params(axis="x", labelrotation=30)
    elif dates is None and is_geometric(x):
        log_scale(ax, "x")


def _scatter(ax: Axes, x: Array, values: Array, colours: pd.Series, legend: bool) -> None:
    look: Any = {"s": 9, "lw": 0, "zorder": 3, "rasterized": len(x) > 2000}
    if colours.dtype.kind in "iuf" and colours.nunique() > len(_GROUPS):
        points = ax.scatter(x, values, c=colours.to_numpy(), **look)
        if legend:
            ax.figure.colorbar(points, label=short(colours.name))
        return
    codes, groups = pd.factorize(colours, sort=colours.dtype.kind != "O")
    handles = [
        ax.scatter(x[codes == k], values[codes == k], color=_GROUPS[k % len(_GROUPS)], **look)
        for k in range(len(groups))
    ]
    ax.scatter(x[codes < 0], values[codes < 0], color=GREY, **look)
    if legend and len(groups) <= len(_GROUPS):
        names = [short(group) for group in groups]
        ax.legend(
            handles,
            names,
            title=short(colours.name),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            handletextpad=0,
        )


def draw_groups(ax: Axes, values: Array, colours: pd.Series) -> None:
    """Each sample's value, against its group or its measured attribute."""
    if colours.dtype.kind in "iuf" and colours.nunique() > len(_GROUPS):
        _scatter(ax, colours.to_numpy(), values, colours, legend=False)
        ax.set_xlabel(short(colours.name))
        return
    codes, groups = pd.factorize(colours, sort=colours.dtype.kind != "O")
    spread = (np.arange(len(values)) * 0.618 % 1 - 0.5) * 0.6
    _scatter(ax, values, codes + spread, colours, legend=False)
    ax.set_yticks(range(len(groups)), [short(group) for group in groups])
    ax.invert_yaxis()


def draw_map(ax: Axes, places: Array, values: Array) -> None:
    """Each place's value as a colour: from white if none is negative, and else about it."""
    points, reach = places[:, :2], np.quantile(np.abs(values), 0.99) or 1.0
    look: Any = (
        {"cmap": "RdBu_r", "vmin": -reach} if values.min() < 0 else {"cmap": "magma_r", "vmin": 0}
    )
    size = np.clip(9000 / len(points), 0.3, 60)
    dots = ax.scatter(
        points[:, 0],
        points[:, 1],
        c=values,
        s=size,
        lw=0,
        vmax=reach,
        rasterized=len(points) > 500,
        **look,
    )
    ax.set(aspect="equal", xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    ax.figure.colorbar(dots, shrink=0.8, aspect=25)


def draw_bars(ax: Axes, labels: pd.Index, values: Array, band: Array | None = None) -> None:
    """Every value if there are few, else the largest."""
    shown = np.arange(len(values))
    if len(values) > _BARS:
        shown = np.argsort(-np.abs(values), kind="stable")[:10]
    ax.barh(range(len(shown)), values[shown], color=np.where(values[shown] < 0, ORANGE, BLUE))
    if band is not None:
        ax.hlines(range(len(shown)), *band[:, shown], color="black", lw=0.9)
    ax.set_yticks(range(len(shown)), [short(label) for label in labels[shown]])
    ax.tick_params(axis="y", length=0)
    ax.invert_yaxis()
    ax.locator_params(axis="x", nbins=3)


def is_frequency(labels: pd.Index) -> bool:
    return str(labels.name).startswith("frequency_") and labels.dtype.kind == "f"


def is_curve(table: pd.DataFrame) -> bool:
    """Whether a factor runs smoothly along numeric labels, as a spectrum does."""
    found = coordinates(table.index, None)
    if found is None or len(table) < 6 or IDENTIFIER_NAME.fullmatch(str(table.index.name)):
        return False
    if is_frequency(table.index):
        return True
    values = table.to_numpy()[np.argsort(found.values)]
    if (np.abs(np.diff(values, axis=0)).max(axis=0) > 0.9 * np.ptp(values, axis=0)).all():
        return False  # one tall value among numbered names
    return bool(np.sum(np.diff(values, axis=0) ** 2) < np.sum((values - values.mean(axis=0)) ** 2))


@dataclass(frozen=True)
class Scene:
    """A model, and what else its components are drawn with. An analysis has these too."""

    model: Any
    order: Order | None = None
    colours: pd.Series | None = None
    places: pd.DataFrame | None = None
    intervals: dict[Any, pd.DataFrame] | None = None


def draw_component(axes: Sequence[Axes], scene: Scene | Result, k: int) -> None:
    """One component: a panel for each axis that has more than one label."""
    model, order, colours, places = scene.model, scene.order, scene.colours, scene.places
    tables = [(d, t) for d, t in enumerate(model.factor_tables().values()) if len(t) > 1]
    tables.sort(key=lambda pair: order is None or pair[0] != order.axis)
    for ax, (axis, table) in zip(axes, tables):
        if k >= table.shape[1]:  # the axes of a Tucker model differ in rank
            ax.set_axis_off()
            continue
        title, values, band = model.labels_.names[axis], table.iloc[:, k].to_numpy(), None
        if scene.intervals is not None:
            band = scene.intervals[title].iloc[:, k :: table.shape[1]].to_numpy().T
        own = colours if colours is not None and colours.index.name == title else None
        if places is not None and places.index.name == title:
            draw_map(ax, places.to_numpy(), values)
        elif order is not None and axis == order.axis:
            title = order.name
            numbered = isinstance(order.positions, pd.RangeIndex) and not order.positions.equals(
                table.index
            )
            # A step with nothing observed has a factor of zero, which is not a measurement.
            if axis not in model._bridged_axes():
                values, band = (
                    p if p is None else np.where(order.empty, np.nan, p) for p in (values, band)
                )
            draw_curve(
                ax, table.index if numbered else order.positions, values, own, numbered, band
            )
        elif own is not None:
            title = f"{title}, by {own.name}"
            draw_groups(ax, values, own)
        elif is_curve(table):
            draw_curve(ax, table.index, values, band=band)
        else:
            title = f"{short(title)}: top 10 of {len(table):,}" if len(table) > _BARS else title
            draw_bars(ax, table.index, values, band)
        ax.set_title(" ".join(str(title).split())[:45])


def count_panels(model: Any) -> int:
    return max(1, sum(length > 1 for length in model.labels_.shape))


class NotebookFigure(Figure):
    """A figure that shows itself in a notebook without pyplot, and keeps our style when saved."""

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        with style():
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := BytesIO(), format="png", dpi=110)
        return buffer.getvalue()
