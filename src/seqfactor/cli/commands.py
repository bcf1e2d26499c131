"""The commands: each parses its arguments, makes one call, and prints."""

import shlex
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import seqfactor
from seqfactor.cli.parameters import literal, settings_for
from seqfactor.cli.reading import reads_data

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Data = Annotated[
    Path,
    Argument(
        metavar="DATA",
        help="A CSV, TSV, xlsx, npy, npz, mat, h5ad, HDF5, netCDF, Zarr, WAV or FLAC file.",
    ),
]
Force = Annotated[bool, Option("--force", help="Replace results that already exist.")]
Table = Annotated[
    Path | None, Option(metavar="FILE", help="The CSV file to write; standard output if not given.")
]
Order = Annotated[str, Option(metavar="NAME", help="The ordered axis, or none.")]
Level = Annotated[float, Option(metavar="SHARE", help="The intervals' coverage.")]
Parameters = Annotated[
    list[str] | None,
    Option("-p", "--param", metavar="KEY=VALUE", help="A parameter. May be repeated."),
]
Memory = Annotated[
    str | None, Option(metavar="SIZE", help="A larger array stays on disk; 1GB if not given.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler, whose workers see the file.")
]
Device = Annotated[str | None, Option(metavar="NAME", help="A PyTorch device, such as cuda.")]
Seed = Annotated[int, Option(metavar="N", help="The random seed.")]


def _version(asked: bool) -> None:
    if asked:
        print(f"seqfactor {seqfactor.__version__}")
        raise Exit


@app.callback()
def seqfactor_(
    version: Annotated[
        bool, Option("--version", callback=_version, help="Print the version.")
    ] = False,
) -> None:
    """Find the patterns in ordered data, and learn which of them are real."""


def _analyze(words: list[str], data: Path, out: Path, force: bool, **settings: Any) -> None:
    from seqfactor.workflows.output import check_output

    check_output(
        out,
        force,
        [data, settings.get("metadata"), settings.get("mask"), settings.get("coordinates")],
        settings.get("model", "auto"),
    )
    result = replace(seqfactor.analyze(data, **settings), command=shlex.join(["seqfactor", *words]))
    report = result.write(out, force)
    for topic, reason in result.choices.items():
        if topic != "Reading":
            print(f"{topic}: {reason}", file=sys.stderr)
    print(*result.findings, f"Report: {report}", sep="\n")


@app.command()
@reads_data
def analyze(
    data: Data,
    order: Annotated[
        str, Option(metavar="NAME", help="The ordered axis, a metadata column, infer or none.")
    ] = "auto",
    rank: Annotated[
        int | None, Option(metavar="N", help="The number of components; chosen if not given.")
    ] = None,
    model: Annotated[
        str,
        Option(
            metavar="NAME", help="ssa, pca, nmf, cp, shifted, spatialpca, spatialnmf or manybody."
        ),
    ] = "auto",
    interactions: Annotated[
        str | None,
        Option(metavar="A:B,B:C", help="For manybody: these, a number of axes, chain or cyclic."),
    ] = None,
    spectrogram: Annotated[
        bool, Option("--spectrogram", help="Decompose the time x frequency x channel tensor.")
    ] = False,
    window: Annotated[
        int | None, Option(metavar="N", help="Samples in a frame of it; chosen if not given.")
    ] = None,
    loss: Annotated[str, Option(metavar="NAME", help="frobenius, kl (for counts) or is.")] = "auto",
    smooth: Annotated[
        str | None,
        Option(metavar="[STRENGTH]", help="Smooth the factors; alone, it chooses the strength."),
    ] = None,
    coordinates: Annotated[
        str | None,
        Option(metavar="X,Y|FILE", help="The columns, or a file, that place the samples."),
    ] = None,
    bootstrap: Annotated[
        int | None, Option(metavar="N", help="Resamples for the factors' intervals; 0 for none.")
    ] = None,
    log: Annotated[bool, Option("--log", help="Take logarithms.")] = False,
    clr: Annotated[
        str | None, Option(metavar="AXIS", help="Take centred log-ratios across this axis.")
    ] = None,
    center: Annotated[
        str | None, Option(metavar="AXIS", help="Subtract the mean across this axis.")
    ] = None,
    scale: Annotated[
        str | None, Option(metavar="AXIS", help="Give each label of this axis unit spread.")
    ] = None,
    metadata: Annotated[
        Path | None, Option(metavar="FILE", help="A table that describes one axis's labels.")
    ] = None,
    color: Annotated[
        str | None, Option(metavar="NAME", help="The metadata column to colour by.")
    ] = None,
    memory: Memory = None,
    scheduler: Scheduler = None,
    device: Device = None,
    seed: Seed = 0,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="The folder for results; NAME-analysis if not given."),
    ] = None,
    force: Force = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Find a file's components, test them, and write a report."""
    out = out or Path(f"{data.name.partition('.')[0]}-analysis")
    settings = {"order": order, "rank": rank, "model": model.lower(), "random_state": seed}
    settings |= {"log": log, "clr": clr, "center": center, "scale": scale}
    settings |= {"loss": loss, "coordinates": coordinates, "bootstrap": bootstrap}
    settings |= {"spectrogram": spectrogram, "window": window}
    settings |= {"memory": memory, "scheduler": scheduler, "device": device}
    settings["smooth"] = smooth and literal(smooth)
    settings["interactions"] = (
        int(interactions) if interactions and interactions.isdigit() else interactions
    )
    words = [word for word in sys.argv[1:] if word != "--force"]
    _analyze(words, data, out, force, metadata=metadata, color=color, **settings, **reading)


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="The folder for results.")] = Path(
        "seqfactor-demo"
    ),
    force: Force = False,
) -> None:
    """Analyse the built-in examples."""
    examples: list[tuple[str, str, dict[str, Any]]] = [
        ("il2", "il2_response_long.csv", {"order": "dose_nM"}),
        ("macro", "macrodata.csv", {"scale": "column", "rank": 5}),
        ("co2", "co2.csv", {}),
    ]
    for name, file, settings in examples:
        _analyze(["demo"], seqfactor.datasets.FILES / file, out / name, force, **settings)
        print()


@app.command()
def methods(
    name: Annotated[
        list[str] | None, Argument(metavar="[NAME]", help="A method to describe.")
    ] = None,
    table: Annotated[
        bool, Option("--table", help="Tabulate what each model supports, in Markdown.")
    ] = False,
) -> None:
    """List the methods, or describe one."""
    from seqfactor.core.catalogue import abilities_table, catalogue, find

    if table:
        print(abilities_table())
        return
    if name:
        entry = find(" ".join(name))
        print(f"{entry.name}\n\n{entry.manual}")
        if entry.supports:
            print(f"\nSupports: {', '.join(entry.supports)}.")
        return
    family = None
    for entry in sorted(catalogue(), key=lambda e: (not e.is_estimator, e.family, e.name)):
        if entry.family != family:
            print(family := entry.family)
        able = f" [{', '.join(entry.supports)}]" * bool(entry.supports)
        print(f"  {entry.name:<28}{entry.summary}{able}")


@app.command()
@reads_data
def impute(
    data: Data,
    out: Table = None,
    order: Order = "auto",
    details: Annotated[
        Path | None, Option(metavar="FILE", help="A CSV file for each filled cell's interval.")
    ] = None,
    level: Level = 0.9,
    seed: Seed = 0,
    force: Force = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Fill a file's gaps by the model that best predicts hidden cells like them."""
    from seqfactor.workflows.imputation.files import impute_file

    result = impute_file(data, out, details, order, level, seed, force, reading)
    print(result, file=sys.stderr if out is None else sys.stdout)


@app.command()
@reads_data
def forecast(
    data: Data,
    horizon: Annotated[int, Option(metavar="H", help="The number of steps to forecast.")],
    out: Table = None,
    order: Order = "auto",
    details: Annotated[
        Path | None, Option(metavar="FILE", help="A CSV file for each value's interval.")
    ] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="A PNG, SVG or PDF picture.")] = None,
    level: Level = 0.9,
    periods: Annotated[
        str | None, Option(metavar="N,M", help="The seasons in steps, or none; found if not given.")
    ] = None,
    seed: Seed = 0,
    force: Force = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Forecast a file's series by the models that would have done best so far."""
    from seqfactor.workflows.forecasting.files import forecast_file

    seasons = periods and (literal(periods) or [])
    targets = {"--out": out, "--details": details, "--plot": plot}
    settings = {"horizon": horizon, "level": level, "periods": seasons, "random_state": seed}
    result = forecast_file(data, targets, order, force, reading, **settings)
    print(result, file=sys.stderr if out is None else sys.stdout)


@app.command()
@reads_data
def changes(
    data: Data,
    out: Table = None,
    order: Order = "auto",
    window: Annotated[
        int | None, Option(metavar="N", help="The rows that a pattern spans; chosen if not given.")
    ] = None,
    force: Force = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Score each row for change, and find where the series really change."""
    from seqfactor.workflows.changes import changes_file

    words = changes_file(data, out, order, window, force, reading)
    print(words, file=sys.stderr if out is None else sys.stdout)


@app.command()
@reads_data
def cluster(
    data: Annotated[
        Path, Argument(metavar="DATA", help="A file of series, or a folder of recordings.")
    ],
    clusters: Annotated[int, Option(metavar="K", help="The number of clusters.")],
    out: Table = None,
    plot: Annotated[
        Path | None,
        Option(metavar="FILE", help="A PNG, SVG or PDF; by default a PNG beside --out."),
    ] = None,
    metric: Annotated[
        str | None,
        Option(metavar="NAME", help="sbd (for a file), msbd (for a folder), dtw or euclidean."),
    ] = None,
    max_shift: Annotated[
        int | None, Option(metavar="N", help="The largest lag, or DTW's band, in steps.")
    ] = None,
    order: Annotated[str, Option(metavar="NAME", help="The axis of time.")] = "auto",
    seed: Seed = 0,
    force: Force = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Cluster series by their shape, or the cells of several recordings."""
    from seqfactor.workflows.clustering.command import Request, cluster_path

    request = Request(clusters, metric and metric.lower(), max_shift, order, seed, reading)
    print(cluster_path(data, out, plot, force, request), file=sys.stdout if out else sys.stderr)


@app.command()
@reads_data
def separate(
    data: Annotated[
        Path, Argument(metavar="MIX", help="A WAV or FLAC file, or a table of channels.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the sources.")],
    sources: Annotated[
        int | None, Option(metavar="N", help="The number of sources; one a channel if not given.")
    ] = None,
    method: Annotated[
        str | None, Option(metavar="NAME", help="Such as ILRMA or SOBI; chosen if not given.")
    ] = None,
    parameters: Parameters = None,
    dereverberate: Annotated[
        bool, Option("--dereverberate", help="Also remove the room's late echoes.")
    ] = False,
    order: Order = "auto",
    seed: Seed = 0,
    force: Force = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Separate the sources that a recording's channels mix."""
    from seqfactor.workflows.separation.files import Request, separate_file

    settings = partial(settings_for, pairs=parameters or [])
    others = [reading.get("mask"), *(pair.partition("=")[2] for pair in parameters or [])]
    request = Request(sources, method, dereverberate, settings, order, seed, reading)
    print(separate_file(data, others, out, force, request))


@app.command()
@reads_data
def fit(
    name: Annotated[str, Argument(metavar="NAME", help="A model from `seqfactor methods`.")],
    data: Data,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
    parameters: Parameters = None,
    memory: Memory = None,
    scheduler: Scheduler = None,
    device: Device = None,
    seed: Seed = 0,
    force: Force = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Fit one model to a file, and save it."""
    from seqfactor.core.catalogue import find_estimator
    from seqfactor.io.writing import check_outputs
    from seqfactor.workflows.models import fit_file
    from seqfactor.workflows.placing import Site

    model = find_estimator(name)()
    given, inputs = settings_for(model, parameters or [])
    check_outputs(data, {"--out": out}, force)
    seeded = {"random_state": seed} if "random_state" in model.get_params(deep=False) else {}
    with (site := Site(memory, scheduler, device)).connected():
        words = fit_file(model.set_params(**seeded | given), data, inputs, reading, site)
    seqfactor.save(model, out)
    print(f"{words}: {out}")


@app.command()
@reads_data
def apply(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="A file from `fit`, `analyze` or `separate`.")
    ],
    data: Data,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A CSV file, or for separated audio a folder; else it prints."),
    ] = None,
    parameters: Annotated[
        list[str] | None,
        Option("-p", "--param", metavar="KEY=FILE", help="A further input, such as coordinates."),
    ] = None,
    memory: Memory = None,
    scheduler: Scheduler = None,
    device: Device = None,
    force: Force = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Score new samples with a saved model, predict their response, or separate them."""
    from seqfactor.workflows.models import apply_model, scoring_method
    from seqfactor.workflows.placing import Site

    fitted = seqfactor.load(model)
    inputs = settings_for(fitted, parameters or [], scoring_method(fitted))[1]
    with (site := Site(memory, scheduler, device)).connected():
        words = apply_model(fitted, data, inputs, out, force, reading, site)
    if out is not None:
        print(words)
