"""`metajax prepare`."""

from pathlib import Path

from metajax.cli.text import printable
from metajax.data import intents, own


def run(table: Path, out: Path, disjoint: bool, seed: int) -> None:
    layout = intents.split(intents.read_annotated(own.existing(table)), disjoint, seed)
    intents.write_layout(layout, out)
    parts = {"meta/train.tsv": layout.train, "meta/valid.tsv": layout.valid}
    parts |= {f"tasks/{name}": task.train + task.test for name, task in layout.tasks.items()}
    for name, rows in parts.items():
        classes = len(set(map(intents.class_of, rows)))
        print(printable(f"{out / name}: {len(rows)} examples of {classes} intents"))
