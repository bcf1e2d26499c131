"""The commands: each parses its arguments, makes one call, and prints."""

import ast
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import seqfactor
from seqfactor.cli.reading import reads_data
from seqfactor.core.errors import InputError, listing

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Data = Annotated[
    Path,
    Argument(metavar="DATA", help="A CSV, TSV, xlsx, npy, npz, mat, h5ad, HDF5 or netCDF file."),
]
Force = Annotated[bool, Option("--force", help="Replace results that already exist.")]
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

    check_output(out, force, [data, settings.get("metadata"), settings.get("mask")])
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
        str, Option(metavar="NAME", help="The ordered axis, a metadata column, or none.")
    ] = "auto",
    rank: Annotated[
        int | None, Option(metavar="N", help="The number of components; chosen if not given.")
    ] = None,
    model: Annotated[str, Option(metavar="NAME", help="pca, nmf or cp.")] = "auto",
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
    ]
    for name, file, settings in examples:
        _analyze(["demo"], seqfactor.datasets.FILES / file, out / name, force, **settings)
        print()


@app.command()
def methods(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A method to describe.")] = None,
) -> None:
    """List the methods, or describe one."""
    from seqfactor.core.catalogue import catalogue, find

    if name is not None:
        entry = find(name)
        print(f"{entry.name}\n\n{entry.manual}")
        return
    family = None
    for entry in sorted(catalogue(), key=lambda e: (not e.is_estimator, e.family, e.name)):
        if entry.family != family:
            print(family := entry.family)
        print(f"  {entry.name:<20}{entry.summary}")


def _parameter(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"-p takes KEY=VALUE, such as n_components=3, not {text!r}.")
    if key == "init" and Path(value).is_file():
        return key, seqfactor.load(value)

    def literal(word: str) -> Any:
        try:
            return ast.literal_eval(
                word.title() if word.lower() in ("true", "false", "none") else word
            )
        except (ValueError, SyntaxError):
            listed = word.strip("[]()").split(",")
            return word if listed == [word] else [literal(part.strip()) for part in listed]

    return key, literal(value)


@app.command()
@reads_data
def fit(
    name: Annotated[str, Argument(metavar="NAME", help="A model from `seqfactor methods`.")],
    data: Data,
    out: Annotated[Path, Option(metavar="MODEL", help="The model file to write.")],
    parameters: Annotated[
        list[str] | None,
        Option("-p", "--param", metavar="KEY=VALUE", help="A parameter. May be repeated."),
    ] = None,
    seed: Seed = 0,
    force: Force = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Fit one model to a file, and save it."""
    from seqfactor.core.catalogue import find_estimator
    from seqfactor.io.writing import check_free_file

    model, given = find_estimator(name)(), dict(map(_parameter, parameters or []))
    own = model.get_params(deep=False)
    if unknown := given.keys() - own.keys():
        raise InputError(f"{name} has no parameter {listing(unknown)}. It has {listing(own, 20)}.")
    check_free_file(out, force)
    model.set_params(**{"random_state": seed} if "random_state" in own else {}).set_params(**given)
    seqfactor.save(model.fit(seqfactor.read(data, **reading)), out)
    print(f"Rank {model.n_components_}, relative error {model.error_:.4g}: {out}")


@app.command()
@reads_data
def apply(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file from `fit` or `analyze`.")],
    data: Data,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="The CSV file to write; standard output if not given."),
    ] = None,
    force: Force = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Score new samples with a saved model: their factors times the components' weights."""
    from seqfactor.io.writing import check_free_file, staged, write_array

    if out is not None:
        check_free_file(out, force)
    scores = seqfactor.load(model).transform(seqfactor.read(data, **reading))
    if out is None:
        write_array(scores, sys.stdout)
        return
    with staged(out.parent, [out.name]) as scratch:
        write_array(scores, scratch / out.name)
    print(f"Scores of {len(scores):,} samples: {out}")
