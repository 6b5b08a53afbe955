"""What a run's learner must know of its data, so that it can be built again without that data."""

import dataclasses
import json
from typing import Any

from metajax.data.preprocessing import Preprocess, preprocess_from, record_of
from metajax.storage import from_record


@dataclasses.dataclass(frozen=True)
class Signature:
    """A model's inputs and outputs.

    Attributes:
        shape: The shape of one input.
        targets: The numbers to predict for each input, or None for classification.
        classes: The number of training classes, if they are fixed.
        architecture: The pretrained encoder's, if the model has one.
    """

    shape: tuple[int, ...]
    preprocess: Preprocess | None
    targets: int | None
    classes: int | None
    architecture: dict[str, Any] | None

    def record(self) -> dict[str, Any]:
        """This as JSON values."""
        return vars(self) | {"preprocess": self.preprocess and record_of(self.preprocess)}

    def differs(self, other: "Signature") -> bool:
        return json.dumps(self.record()) != json.dumps(other.record())

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Signature":
        preprocess = record["preprocess"] and preprocess_from(record["preprocess"])
        return from_record(cls, record | {"preprocess": preprocess})
