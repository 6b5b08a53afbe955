"""The `metajax` command. Heavy imports wait until a command runs, so that --help is instant."""

import contextlib
import logging
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from metajax.cli.text import printable
from metajax.errors import Interrupted, MetajaxError

app = typer.Typer(
    help="Meta-learning and few-shot learning in JAX.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Data = Annotated[
    str | None,
    typer.Option(metavar="PATH", help="Your own data, a data set's name or folder, or tfds:NAME."),
]
Ways = Annotated[int | None, typer.Option(help="Classes in a task.")]
Shots = Annotated[int | None, typer.Option(help="Support examples a class.")]
Episodes = Annotated[int | None, typer.Option(help="Test episodes.")]
_RUN = "A run's folder, or FOLDER@learner.KEY=VALUE to change how it adapts."
_RUN += " FOLDER@start is the run before any training."
Saved = Annotated[Path, typer.Argument(metavar="CLASSIFIER", help="A file that adapt wrote.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what --out names.")]
Column = Annotated[str | None, typer.Option(metavar="HEADING", help="If not the usual heading.")]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The seed of the split.")]
Names = Annotated[
    list[str] | None,
    typer.Option(
        "--name",
        metavar="CLASS",
        help="With a contrastive run: a class's name, or a file of them. May be repeated.",
    ),
]
Captions = Annotated[
    list[str] | None,
    typer.Option(
        "--caption",
        metavar="TEXT",
        help="With a contrastive run: a caption to choose, or a file of them. May be repeated.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def train(
    config: Annotated[
        str | None,
        typer.Argument(help="A YAML file or a shipped config's name; maml-sinusoid by default."),
    ] = None,
    data: Data = None,
    out: Annotated[
        Path | None, typer.Option(help="The run's folder; runs/CONFIG by default.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Outer updates.")] = None,
    seed: Annotated[int | None, typer.Option(help="The seed of training.")] = None,
    ways: Ways = None,
    shots: Shots = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a config key. May be repeated."),
    ] = None,
) -> None:
    """Meta-train a learner, then test it. The same command again resumes."""
    with _plain_errors():
        from metajax.cli.train import run

        run(config, data, out, steps, seed, ways, shots, settings or [])


@app.command()
def evaluate(
    name: Annotated[str, typer.Argument(metavar="RUN", help=_RUN)],
    episodes: Episodes = None,
    ways: Ways = None,
    shots: Shots = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Score a run's best checkpoint on test episodes."""
    with _plain_errors():
        from metajax.cli.evaluate import run
        from metajax.runs.config import scoring_changes

        run(name, scoring_changes(episodes, ways, shots), data, as_json)


@app.command()
def compare(
    names: Annotated[list[str], typer.Argument(metavar="RUN RUN...", help=_RUN)],
    episodes: Episodes = None,
    ways: Ways = None,
    shots: Shots = None,
    data: Data = None,
    out: Annotated[Path, typer.Option(help="Where compare.png goes.")] = Path("runs"),
    as_json: Json = False,
) -> None:
    """Score runs on the first one's test episodes, with intervals on the paired differences."""
    with _plain_errors():
        from metajax.cli.compare import run
        from metajax.runs.config import scoring_changes

        run(names, scoring_changes(episodes, ways, shots), data, out, as_json)


@app.command()
def prepare(
    table: Annotated[
        Path, typer.Argument(metavar="TSV", help="Rows of domain, intent and annotated text.")
    ],
    out: Annotated[Path, typer.Option(help="A new folder, for train's --data.")],
    disjoint: Annotated[bool, typer.Option("--disjoint", help="Hold out whole domains.")] = False,
    seed: Seed = 0,
) -> None:
    """Split a table of intents into meta-training data and test tasks."""
    with _plain_errors():
        from metajax.cli.prepare import run

        run(table, out, disjoint, seed)


@app.command()
def adapt(
    out: Annotated[Path, typer.Option(metavar="CLASSIFIER", help="The file to write.")],
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[RUN_ENCODER_OR_CLASSIFIER]",
            help="A run, a pretrained encoder's name or folder, or a classifier to change. "
            "By default, the usual encoder for the examples.",
        ),
    ] = None,
    support: Annotated[
        Path | None,
        typer.Option(help="A folder or archive of class folders, a table, or arrays."),
    ] = None,
    names: Names = None,
    captions: Captions = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="CLASS", help="A class to drop. May be repeated.")
    ] = None,
    fine_tune: Annotated[bool, typer.Option(help="Fine-tune a pretrained text encoder.")] = True,
    text_column: Column = None,
    label_column: Column = None,
    target_column: Column = None,
    feature_column: Annotated[
        list[str] | None,
        typer.Option(metavar="HEADING", help="A column of numbers to use. May be repeated."),
    ] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Make a classifier from a few labelled examples, or add and remove classes."""
    with _plain_errors():
        from metajax.cli.adapt import Described, run
        from metajax.data.own import Headings

        headings = Headings(text_column, label_column, target_column, features=feature_column)
        described = Described(names or [], captions or [])
        run(source, support, described, out, remove or [], headings, fine_tune, seed, overwrite)


@app.command()
def predict(
    classifier: Annotated[
        Path,
        typer.Argument(
            metavar="CLASSIFIER", help="A file that adapt wrote, or a run with --name or --caption."
        ),
    ],
    inputs: Annotated[
        list[str],
        typer.Argument(
            metavar="INPUT...",
            help="Images or folders; texts, files of them or - for standard input; tables, "
            "arrays, or numbers such as 5.1,3.5.",
        ),
    ],
    names: Names = None,
    captions: Captions = None,
    reject: Annotated[
        float,
        typer.Option(
            metavar="SHARE",
            help='Answer "none of these" for strange inputs, and for this share of known ones.',
        ),
    ] = 0.0,
    text_column: Column = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON line an input.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Label inputs with a saved classifier."""
    with _plain_errors():
        if as_json and as_csv:
            raise MetajaxError("--json and --csv are two kinds of output. Choose one.")
        from metajax.cli.adapt import Described
        from metajax.cli.predict import run
        from metajax.data.own import Headings

        style = "json" if as_json else "csv" if as_csv else "words"
        run(
            classifier,
            Described(names or [], captions or []),
            inputs,
            reject,
            Headings(text_column),
            style,
        )


@app.command()
def export(
    classifier: Saved,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The program; FILE.json describes it.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a classifier with jax.export, to run without metajax."""
    with _plain_errors():
        from metajax.cli.adapt import open_saved

        description = open_saved(classifier).export(out, overwrite)
        print(printable(f"Wrote {out}. {description} has its classes and preprocessing."))


@app.command()
def bench(
    workloads: Annotated[
        list[str] | None,
        typer.Argument(help="All by default; omniglot-5w1s if any shape option is given."),
    ] = None,
    ways: Ways = None,
    shots: Shots = None,
    queries: Annotated[int | None, typer.Option(help="Query examples a class.")] = None,
    tasks: Annotated[int | None, typer.Option(help="Tasks in an update.")] = None,
    inner_steps: Annotated[int | None, typer.Option(help="Inner steps.")] = None,
    image_size: Annotated[int | None, typer.Option(help="The side of the images.")] = None,
    channels: Annotated[int | None, typer.Option(help="The channels of the images.")] = None,
    width: Annotated[int | None, typer.Option(help="The width of the model.")] = None,
    pool: Annotated[bool | None, typer.Option(help="Max-pool, or use stride 2.")] = None,
    network: Annotated[str | None, typer.Option(help="For MAML: conv4 or resnet12.")] = None,
    length: Annotated[int | None, typer.Option(help="Vectors to copy, or words in a text.")] = None,
    laps: Annotated[int, typer.Option(min=1, help="Timed turns for each gradient.")] = 5,
    out: Annotated[Path, typer.Option(help="Where bench.json and bench.png go.")] = Path("runs"),
    as_json: Json = False,
) -> None:
    """Measure tasks a second, compile time and peak memory; for MAML, exact and first-order."""
    shape: dict[str, object] = {
        "ways": ways,
        "shots": shots,
        "queries": queries,
        "tasks": tasks,
        "pool": pool,
    }
    shape |= {"inner_steps": inner_steps, "image_size": image_size}
    shape |= {"channels": channels, "width": width, "network": network, "length": length}
    with _plain_errors():
        from metajax.cli.bench import run

        run(workloads or [], {k: v for k, v in shape.items() if v is not None}, laps, out, as_json)


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Turn what the user can correct into one line and an exit code."""
    logger = logging.getLogger("metajax")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(logging.INFO)
    # A pipe would otherwise take the locale's encoding, which may not spell the user's labels.
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    try:
        yield
    except Interrupted as stop:
        print(f"{stop} Run the same command to resume.", file=sys.stderr)
        raise typer.Exit(128 + stop.signal) from None
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        raise typer.Exit(128 + signal.SIGINT) from None
    except BrokenPipeError:
        # Typer ends quietly when the reader, such as `head`, has had enough.
        raise
    except (MetajaxError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        raise typer.Exit(1) from None
