"""Reads any labelled image set in the TFDS catalogue."""

import collections
import hashlib
import importlib
import importlib.util
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from metajax.data import images
from metajax.data.builders import all_records, prepare
from metajax.data.download import connect, data_roots
from metajax.data.sources import Groups
from metajax.errors import MetajaxError, unknown_name
from metajax.storage import cache_directory

_LARGEST_SIDE = 84
_MOST_BYTES = 8 * 2**30


def catalogue_groups(name: str, path: Path | None, image_size: int | None) -> Groups:
    """Each class's name and images, pooled over the splits of the TFDS data set `name`."""
    _keep_tensorflow_off_the_gpu()
    builder = _builder(name, path)
    image_key = _feature(builder, tfds.features.Image, "image")
    label_key = _feature(builder, tfds.features.ClassLabel, "label")
    if not builder.is_prepared():
        _prepare(builder, path)

    features = builder.info.features
    *sides, channels = features[image_key].shape
    channels = 1 if channels == 1 else 3
    size = image_size or min(_LARGEST_SIDE, *(side or _LARGEST_SIDE for side in sides))
    needed = builder.info.splits.total_num_examples * size * size * channels
    if needed > _MOST_BYTES:
        raise MetajaxError(
            f"tfds:{name} needs {needed / 2**30:.0f} GiB at {size}x{size}, over the limit of "
            f"{_MOST_BYTES // 2**30} GiB. Set a smaller data.image_size."
        )

    # Some splits repeat others. Keeping each image once stops a query being its own support.
    members: dict[int, dict[bytes, np.ndarray]] = collections.defaultdict(dict)
    decoders = {key: tfds.decode.SkipDecoding() for key in features if key != label_key}
    for record in _records(builder):
        example = features.deserialize_example_np(record, decoders=decoders)
        label, data = int(example[label_key]), example[image_key]
        if label >= 0:
            pixels = images.decode(data, f"An image in tfds:{name}", channels, size)
            members[label][hashlib.sha256(data).digest()] = pixels
    names = features[label_key].names
    for label in sorted(members):
        is_distinct = names.count(names[label]) == 1
        yield (
            names[label] if is_distinct else f"{names[label]} {label}",
            np.stack([*members[label].values()]),
        )


def _keep_tensorflow_off_the_gpu() -> None:
    """TensorFlow would reserve all the GPU's memory. One that the user imported is left alone."""
    if "tensorflow" not in sys.modules and importlib.util.find_spec("tensorflow"):
        importlib.import_module("tensorflow").config.set_visible_devices([], "GPU")


def _builder(name: str, path: Path | None) -> Any:
    """A copy that the user has prepared already, or else one in metajax's own cache."""
    try:
        builder = tfds.builder(name, data_dir=path)
        if builder.is_prepared():
            return builder
        return tfds.builder(name, data_dir=cache_directory() / "tfds", file_format="parquet")
    except tfds.core.registered.DatasetNotFoundError as error:
        known = tfds.list_builders(with_community_datasets=False)
        raise unknown_name("TFDS data set", name, known) from error
    except ImportError as error:
        raise _missing_package(name, error) from error
    except ValueError as error:
        raise MetajaxError(f"TFDS cannot open {name!r}: {error}") from error


def _feature(builder: Any, kind: type, usual: str) -> str:
    features = builder.info.features
    keys = features.keys() if isinstance(features, tfds.features.FeaturesDict) else []
    candidates = [key for key in keys if isinstance(features[key], kind)]
    for key in [*(builder.info.supervised_keys or ()), usual, *candidates]:
        if key in candidates:
            return str(key)
    raise MetajaxError(f"tfds:{builder.name} has no {usual} feature. Choose a labelled image set.")


def _prepare(builder: Any, path: Path | None) -> None:
    roots = data_roots(path)
    folders = [folder for root in roots for folder in (root / builder.name, root)]
    wanted = {
        url: info.filename or url.split("/")[-1] for url, info in (builder.url_infos or {}).items()
    }
    holding = [f for f in folders if any((f / name).exists() for name in wanted.values())]
    manual_dir = (holding or folders)[0]
    # TFDS retries an unreachable host for minutes, so try it once first.
    for url, name in wanted.items():
        if not (manual_dir / name).exists():
            connect(url, manual_dir / name).close()
            break
    try:
        prepare(builder, manual_dir)
    except Exception as error:
        for cause in (error, error.__cause__, error.__context__):
            if isinstance(cause, ImportError):
                raise _missing_package(builder.name, cause) from error
        # Catalogue builders raise every kind of error for missing or damaged files.
        raise MetajaxError(
            f"TFDS could not prepare {builder.name} from the files in {manual_dir}: {error}"
        ) from error


def _missing_package(name: str, error: ImportError) -> MetajaxError:
    return MetajaxError(
        f"Preparing tfds:{name} needs {error.name or 'another package'}, which is not installed. "
        "TensorFlow comes with metajax's tensorflow extra: pip install '.[tensorflow]'."
    )


def _records(builder: Any) -> Iterator[bytes]:
    for split, info in builder.info.splits.items():
        if builder.info.file_format != tfds.core.FileFormat.TFRECORD:
            raw = tfds.decode.DeserializeMethod.RAW_BYTES
            yield from all_records(builder, split, deserialize_method=raw)
            continue
        # TFDS reads its default format only through TensorFlow. Each record is a length, a
        # checksum, the data and another checksum.
        for shard in info.filepaths:
            with shard.open("rb") as file:
                while header := file.read(12):
                    yield file.read(struct.unpack("<QI", header)[0] + 4)[:-4]
