"""The named data sets as TFDS builders, which prepare and read without TensorFlow.

A record is one class: its `name` and all its `images`. That is how episodes use them, and it
prepares several times faster than a record for each image.
"""

import contextlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import numpy as np
import tensorflow_datasets as tfds

from metajax.data import sources
from metajax.errors import MetajaxError


class _ClassRecords(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version("1.0.0")
    SOURCE: ClassVar[sources.Source]
    ENCODING = "bytes"

    def __init__(self, *, files: Sequence[Path] | None = None, **options: Any) -> None:
        self._files = files
        # Parquet works on every platform; array_record has no build for Windows.
        super().__init__(**{"file_format": "parquet", **options})

    def _download_and_prepare(self, *args: Any, **options: Any) -> None:
        with _whole_parquet_shards():
            super()._download_and_prepare(*args, **options)

    def _info(self) -> Any:
        images = tfds.features.Tensor(
            shape=(None, *self.SOURCE.shape), dtype=np.uint8, encoding=self.ENCODING
        )
        features = tfds.features.FeaturesDict({"name": tfds.features.Text(), "images": images})
        return tfds.core.DatasetInfo(builder=self, description=self.__doc__, features=features)

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {"classes": self._generate_examples(self._files or self.SOURCE.locate(None))}

    def _generate_examples(self, files: Sequence[Path]) -> Iterator[tuple[str, dict[str, Any]]]:
        for name, images in self.SOURCE.read(files):
            yield name, {"name": name, "images": images}


class MetajaxOmniglot(_ClassRecords):
    """Omniglot's 1,623 characters, with ink at 255 (Lake, Salakhutdinov and Tenenbaum, 2015)."""

    SOURCE, ENCODING = sources.OMNIGLOT, "zlib"


class MetajaxLakeRuns(_ClassRecords):
    """Omniglot's 20 fixed one-shot runs (Lake, Salakhutdinov and Tenenbaum, 2015)."""

    SOURCE, ENCODING = sources.LAKE_RUNS, "zlib"


class MetajaxCifar100(_ClassRecords):
    """CIFAR-100, with its training and test images pooled (Krizhevsky, 2009)."""

    SOURCE = sources.CIFAR100


class MetajaxMiniImagenet(_ClassRecords):
    """miniImageNet (Vinyals et al., 2016), as split by Ravi and Larochelle (2017)."""

    SOURCE = sources.MINI_IMAGENET


def prepared_groups(
    source: sources.Source, files: Sequence[Path], data_dir: Path
) -> sources.Groups:
    """Prepare `source` in `data_dir` unless it is there already, and read its classes back."""
    builder_class = next(b for b in _ClassRecords.__subclasses__() if b.SOURCE is source)
    builder = builder_class(files=files, data_dir=data_dir)
    prepare(builder)
    for record in all_records(builder, "classes"):
        yield record["name"].decode(), record["images"]


def prepare(builder: Any, manual_dir: Path | None = None) -> None:
    """Have TFDS prepare `builder`, without its banners."""
    config = tfds.download.DownloadConfig(try_download_gcs=False, manual_dir=manual_dir)
    tfds.disable_progress_bar()
    with contextlib.redirect_stdout(io.StringIO()), _whole_parquet_shards():
        builder.download_and_prepare(download_config=config)


def all_records(builder: Any, split: str, **options: Any) -> Any:
    """A split's data source, which must hold every record that was prepared."""
    records, expected = builder.as_data_source(split=split, **options), builder.info.splits[split]
    if len(records) != expected.num_examples:
        raise MetajaxError(
            f"{builder.data_dir} holds {len(records)} of its {expected.num_examples} records. "
            "Move it away to have it prepared again."
        )
    return records


def _whole_parquet_shards() -> contextlib.AbstractContextManager[Any]:
    """TFDS 4.9.10 silently drops records between Parquet batches, so write a shard as one."""
    adapter = tfds.core.file_adapters.ParquetFileAdapter
    return mock.patch.object(adapter, "_BATCH_SIZE", 2**30, create=True)
