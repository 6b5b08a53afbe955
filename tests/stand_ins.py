"""Small files of noise, laid out like the real data sets."""

import io
import tarfile
import zipfile

import numpy as np
from PIL import Image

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
    with tarfile.open(folder / "cifar-100-binary.tar.gz", "w:gz") as archive:
        for name, contents in files.items():
            member = tarfile.TarInfo(f"cifar-100-binary/{name}")
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return names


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
