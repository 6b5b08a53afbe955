"""What a run's learner must know of its data, so that it can be built again without that data."""

import dataclasses
import json
from typing import Any

from metajax import data, pretrained
from metajax.data.dataset import Dataset
from metajax.data.described import DescribedDataset
from metajax.data.preprocessing import Preprocess, preprocess_from, record_of
from metajax.storage import from_record

_TARGETS = {"copy": data.Copies.bits, "navigation": data.NAVIGATION.actions}


@dataclasses.dataclass(frozen=True)
class Signature:
    """A model's inputs and outputs.

    Attributes:
        shape: The shape of one input.
        targets: The numbers to predict for each input, or None for classification.
        classes: The number of training classes, if they are fixed.
        architecture: The pretrained encoder's, if the model has one.
        describer: For a zero-shot learner, the same of its encoder of descriptions.
    """

    shape: tuple[int, ...]
    preprocess: Preprocess | None
    targets: int | None
    classes: int | None
    architecture: dict[str, Any] | None
    describer: "Signature | None" = None

    @classmethod
    def of(cls, dataset: Dataset, encoder: Any, describer: Any) -> "Signature":
        """That of `dataset`, with any pretrained encoders of its inputs and its descriptions."""

        def architecture(module: Any) -> dict[str, Any] | None:
            return None if module is None else pretrained.architecture_of(module)

        second = None
        if isinstance(dataset, DescribedDataset):
            shape = dataset.descriptions["train"].shape[2:]
            second = cls(shape, dataset.describing, None, None, architecture(describer))
        targets = 1 if dataset.is_regression else _TARGETS.get(dataset.name)
        classes = len(dataset.classes["train"]) if dataset.classes else None
        return cls(
            dataset.shape, dataset.preprocess, targets, classes, architecture(encoder), second
        )

    def record(self) -> dict[str, Any]:
        """This as JSON values."""
        return vars(self) | {
            "preprocess": self.preprocess and record_of(self.preprocess),
            "describer": self.describer and self.describer.record(),
        }

    def differs(self, other: "Signature") -> bool:
        return json.dumps(self.record()) != json.dumps(other.record())

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Signature":
        preprocess = record["preprocess"] and preprocess_from(record["preprocess"])
        describer = record.get("describer") and cls.from_record(record["describer"])
        return from_record(cls, record | {"preprocess": preprocess, "describer": describer})
