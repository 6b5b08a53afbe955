"""Small files of noise, laid out like the real data sets."""

import csv
import io
import tarfile
import zipfile

import numpy as np
from PIL import Image
from tiny_encoders import FILLERS

from metajax.data import splits

ALPHABETS = {"background": ("Greek", "Hebrew"), "evaluation": ("Keble",)}


def encoded(pixels, kind="PNG"):
    data = io.BytesIO()
    Image.fromarray(pixels).save(data, kind)
    return data.getvalue()


def omniglot(folder, characters=2):
    """Each drawing is white, with its top left corner inked."""
    folder.mkdir(parents=True, exist_ok=True)
    page = np.ones((105, 105), bool)
    page[:50, :50] = False
    for part, alphabets in ALPHABETS.items():
        with zipfile.ZipFile(folder / f"images_{part}.zip", "w") as archive:
            archive.writestr(f"__MACOSX/images_{part}/Greek/character01/._0_01.png", b"stray")
            for alphabet in alphabets:
                for character, drawer in np.ndindex(characters, 3):
                    place = f"images_{part}/{alphabet}/character{character + 1:02}"
                    archive.writestr(f"{place}/0_{drawer:02}.png", encoded(page))
    return folder


def cifar(folder):
    """Every image of class c has red c, and green that counts its rows."""
    lists = (splits._CIFAR_FS_TEST, splits._CIFAR_FS_VALIDATION, splits._FC100_TEST)
    names = sorted({*" ".join([*lists, splits._FC100_VALIDATION]).split(), "apple", "bus"})
    planes = np.zeros((len(names), 3, 32, 32), np.uint8)
    planes[:, 0], planes[:, 1] = np.arange(len(names))[:, None, None], np.arange(32)[:, None]
    labels = np.stack([np.zeros(len(names)), np.arange(len(names))], 1).astype(np.uint8)
    records = np.concatenate([labels, planes.reshape(len(names), -1)], 1).tobytes()
    files = {"train.bin": 2 * records, "test.bin": records}
    files["fine_label_names.txt"] = "\n".join(names).encode()
    tar(folder / "cifar-100-binary.tar.gz", {f"cifar-100-binary/{n}": c for n, c in files.items()})
    return names


def tar(path, files):
    with tarfile.open(path, f"w:{path.suffix[1:]}") as archive:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))


def mini_imagenet(folder, classes=2, each=3):
    (folder / "splits/ravi").mkdir(parents=True)
    (folder / "images").mkdir()
    rng = np.random.default_rng(0)
    for index, split in enumerate(("train", "val", "test")):
        rows = [(f"n{index}{c}{i:08}.jpg", f"n{index}{c}") for c, i in np.ndindex(classes, each)]
        lines = ["filename,label", *map(",".join, rows)]
        (folder / f"splits/ravi/{split}.csv").write_text("\n".join(lines))
        for name, _ in rows:
            pixels = rng.integers(0, 256, (30, 50, 3), np.uint8)
            (folder / "images" / name).write_bytes(encoded(pixels, "JPEG"))


COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}


def photo(colour, seed=0, size=(20, 24)):
    noise = np.random.default_rng(seed).integers(-25, 25, (*size, 3))
    return (noise + colour).clip(0, 255).astype(np.uint8)


def photos(folder, colours=COLOURS, each=3):
    for name, colour in colours.items():
        (folder / name).mkdir(parents=True)
        for seed in range(each):
            (folder / name / f"{seed}.png").write_bytes(encoded(photo(colour, seed)))
    return folder


def palette(count):
    colours = np.random.default_rng(0).integers(0, 256, (count, 3))
    return {f"colour{index:02}": colour for index, colour in enumerate(colours)}


def utterances(topics, each, seed=0):
    """Pairs of a text that names its topic twice among fillers, and that topic."""
    rng = np.random.default_rng(seed)
    return [
        (" ".join(rng.permutation([topic, topic, *rng.choice(FILLERS, 2)])), topic)
        for topic in topics
        for _ in range(each)
    ]


def table(path, header, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        separator = "\t" if path.suffix == ".tsv" else ","
        csv.writer(file, delimiter=separator).writerows([header, *rows] if header else rows)
    return path


def blobs(classes, each, features=4, seed=0):
    """Rows around a centre for each class, and their classes."""
    centres = 4 * np.random.default_rng(0).standard_normal((classes, features))
    y = np.repeat(np.arange(classes), each)
    return centres[y] + 0.3 * np.random.default_rng(seed + 1).standard_normal((len(y), features)), y


def lines(tasks, each, seed=0):
    """Rows of task, dose and target, where each task has its own offset."""
    rng = np.random.default_rng(seed)
    offsets, doses = rng.uniform(-300, 300, tasks), rng.uniform(0, 50, (tasks, each))
    return [(f"t{t}", x, 1000 + 4 * x + offsets[t]) for t in range(tasks) for x in doses[t]]
