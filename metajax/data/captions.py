"""Images with captions: UC Merced's aerial photographs, or your own."""

import collections
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import pydantic

from metajax.data import archives, folders, splits
from metajax.data.classes import Classes
from metajax.data.dataset import SPLITS
from metajax.data.described import DescribedDataset
from metajax.data.download import find
from metajax.data.images import Framing
from metajax.data.preprocessing import prepared
from metajax.data.prompts import prompts
from metajax.data.tokens import Tokenizing, words_in
from metajax.errors import MetajaxError
from metajax.models.bert import PADDING

NAMES = ("ucm-captions", "ucm-captions-unseen", "captions")
# In upstream's order, which numbers a hundred images of each in turn.
_UCM_CLASSES = """agricultural, airplane, baseball diamond, beach, buildings, chaparral,
    dense residential, forest, freeway, golf course, harbor, intersection, medium residential,
    mobile home park, overpass, parking lot, river, runway, sparse residential, storage tanks,
    tennis court"""
_INDEXES = ("captions.jsonl", "dataset.json")
_USUAL_SIZE, _MOST_WORDS = 48, 64
_HELD_OUT_SHARES = (0.1, 0.2)
_Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]


class _Row(pydantic.BaseModel, coerce_numbers_to_str=True):
    image: _Text
    captions: Annotated[list[_Text], pydantic.Field(min_length=1)]
    label: str = ""


class _Entry(NamedTuple):
    image: folders.ImageFile
    captions: list[str]
    label: str


def caption_set(
    name: str,
    path: Path | None,
    image_size: int | None,
    framing: Framing | None,
    tokenizing: Tokenizing | None,
    templates: Sequence[str],
) -> DescribedDataset:
    """A set that holds out a tenth and a fifth of each class's images, or if "unseen", classes.

    Without a pretrained encoder's `tokenizing`, the words are those of the training captions.
    """
    entries = _entries(_located(name, path))
    entries = entries if name == "captions" else list(map(_as_ucm, entries))
    whole = Classes.from_labels(np.arange(len(entries)), [entry.label for entry in entries])
    rows = _unseen_classes(whole, name) if name.endswith("unseen") else _unseen_images(whole, name)
    if tokenizing is None:
        texts = {caption for row in rows["train"].x for caption in entries[row].captions}
        tokenizing = Tokenizing(tuple(sorted({w for t in texts for w in words_in(t)})), _MOST_WORDS)
    framing = framing or Framing(image_size or _USUAL_SIZE)

    counts = np.array([len(entry.captions) for entry in entries])
    tokens = tokenizing([caption for entry in entries for caption in entry.captions])
    captions = np.full((len(entries), counts.max(), tokens.shape[1]), PADDING, np.int32)
    captions[np.arange(counts.max()) < counts[:, None]] = tokens

    def images(part: Classes) -> Classes:
        x = prepared(framing, [entries[row].image for row in part.x])
        return Classes(x, part.counts, part.names, part.title)

    def descriptions(part: Classes) -> np.ndarray:
        return tokenizing(prompts(part.names, templates)).reshape(len(part), len(templates), -1)

    return DescribedDataset(
        name,
        (framing.size, framing.size, framing.channels),
        {split: images(part) for split, part in rows.items()},
        preprocess=framing,
        descriptions={split: descriptions(part) for split, part in rows.items()},
        describing=tokenizing,
        captions={split: captions[part.x] for split, part in rows.items()},
    )


def _located(name: str, path: Path | None) -> Path:
    if name == "captions":
        if path is None or not path.exists():
            raise MetajaxError("This trains on your own captions. Say where, with --data PATH.")
        return path.parent if path.name in _INDEXES else path
    found = path if path and path.is_file() else find("ucm_captions/ucm_captions_84.zip", path)
    if found := found or path:
        return found
    raise MetajaxError(
        "UCM-Captions has no address that a program can fetch. Get its dataset.json and imgs from "
        "https://github.com/201528014227051/RSICD_optimal, and pass their folder with --data."
    )


def _entries(root: Path) -> list[_Entry]:
    """What a `captions.jsonl` lists, or a `dataset.json` in Karpathy's layout."""
    if root.is_dir():
        indexes = [(p.relative_to(root), p.read_bytes()) for n in _INDEXES for p in root.rglob(n)]
    else:
        members = archives.members(root, lambda place: place.name in _INDEXES)
        indexes = [(Path(place), read().read()) for place, read in members]
    if len(indexes) != 1:
        raise MetajaxError(
            f"{root} holds {len(indexes)} files named {' or '.join(_INDEXES)}. "
            "Pass a folder or an archive of images with one."
        )
    ((index, contents),) = indexes
    files = {Path(file.name): file for file in folders.image_files(root)}
    named = collections.defaultdict(list)
    for place, file in files.items():
        named[place.name].append(file)
    merged: dict[folders.ImageFile, _Entry] = {}
    for image, captions, label in _listed(root / index, contents):
        exact = files.get(root / index.parent / image)
        found = [exact] if exact else named[image]
        if len(found) != 1:
            raise MetajaxError(
                f"{root / index} lists {image}, which fits {len(found)} images. "
                "Give each image's path from that file's folder."
            )
        merged.setdefault(found[0], _Entry(found[0], [], label)).captions.extend(captions)
    return list(merged.values())


def _listed(index: Path, contents: bytes) -> list[tuple[str, list[str], str]]:
    """Each image's path, captions and label."""
    try:
        if index.suffix == ".json":
            images = json.loads(contents)["images"]
            rows = [
                {"image": i["filename"], "captions": [s["raw"] for s in i["sentences"]]}
                for i in images
            ]
        else:
            rows = [json.loads(line) for line in contents.splitlines() if line.strip()]
        checked = pydantic.TypeAdapter(list[_Row]).validate_python(rows)
    except pydantic.ValidationError as error:
        row, *fields = error.errors()[0]["loc"]
        raise MetajaxError(
            f"Entry {int(row) + 1} of {index} has no usable {(*fields, 'image')[0]}. Write each as "
            '{"image": "a.jpg", "captions": ["...", "..."], "label": "..."}; label is optional.'
        ) from error
    except json.JSONDecodeError as error:
        near = error.doc[max(0, error.pos - 40) : error.pos + 20]
        raise MetajaxError(
            f"{index} is not JSON near {near!r} ({error.msg}). Correct it; a .jsonl file has one "
            "object on each line, and nothing else."
        ) from error
    except (ValueError, KeyError, TypeError) as error:
        raise MetajaxError(f"{index} is not a list of captions ({error}). Correct it.") from error
    if len({bool(row.label) for row in checked}) != 1:
        raise MetajaxError(f"{index} must list images, and label all of them or none. Correct it.")
    return [(row.image, row.captions, row.label) for row in checked]


def _as_ucm(entry: _Entry) -> _Entry:
    names = [name.strip() for name in _UCM_CLASSES.split(",")]
    number = Path(entry.image.name).stem
    if not entry.label and number.isdecimal() and 0 < int(number) <= 100 * len(names):
        return entry._replace(label=names[(int(number) - 1) // 100])
    for name in (name for name in names if name.replace(" ", "") == entry.label):
        return entry._replace(label=name)
    raise MetajaxError(
        f"{entry.image.name} is not one of UC Merced's images. For captions of your own, use "
        "the config contrastive-captions."
    )


def _unseen_classes(whole: Classes, name: str) -> dict[str, Classes]:
    chosen = splits.at_random(whole.names, validation=3, test=5)
    return {split: whole.select(chosen[split], f"the {split} split of {name}") for split in SPLITS}


def _unseen_images(whole: Classes, name: str) -> dict[str, Classes]:
    parts: dict[str, dict[str, np.ndarray]] = {split: {} for split in SPLITS}
    for label, rows in whole.groups().items():
        sizes = [max(2, round(share * len(rows))) for share in _HELD_OUT_SHARES]
        if len(rows) < sum(sizes) + 2:
            raise MetajaxError(
                f"There are {len(rows)} images{label and f' labelled {label!r}'}, and splitting "
                "them needs six. Add more."
            )
        validation, test, train = np.split(
            np.random.RandomState(0).permutation(rows), np.cumsum(sizes)
        )
        for split, chosen in zip(SPLITS, (train, validation, test), strict=True):
            parts[split][label] = chosen
    return {s: Classes.from_groups(part, f"the {s} split of {name}") for s, part in parts.items()}
