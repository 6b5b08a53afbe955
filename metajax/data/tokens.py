"""Text as rows of token ids."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from metajax.errors import MetajaxError, optional_module
from metajax.models.bert import PADDING

# No token is this long, so cutting a text here changes nothing and bounds the tokenizer's work.
_MOST_CHARACTERS_A_TOKEN = 200


@dataclasses.dataclass(frozen=True)
class Tokenizing:
    """Turns texts into token ids.

    Attributes:
        tokenizer: The contents of a `tokenizer.json`.
        most_tokens: Longer texts lose their end.
    """

    tokenizer: str = dataclasses.field(repr=False)
    most_tokens: int
    lower_case: bool = False

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """A row for each text, padded to the longest."""
        for text in (text for text in texts if not isinstance(text, str)):
            raise MetajaxError(f"This model takes text, not {type(text).__name__}. Pass strings.")
        cut = [text.strip()[: _MOST_CHARACTERS_A_TOKEN * self.most_tokens] for text in texts]
        # The tokenizer refuses a lone surrogate, which JSON and command lines can both hold.
        whole = [text.encode(errors="replace").decode() for text in cut]
        cased = [text.lower() for text in whole] if self.lower_case else whole
        lists = [encoding.ids for encoding in self._encode(cased)]
        rows = np.full((len(lists), max(map(len, lists), default=1)), PADDING, np.int32)
        for row, tokens in zip(rows, lists, strict=True):
            row[: len(tokens)] = tokens
        return rows

    @functools.cached_property
    def _encode(self) -> Callable[[list[str]], list[Any]]:
        library = optional_module("tokenizers")
        try:
            encoder = library.Tokenizer.from_str(self.tokenizer)
        except Exception as error:
            raise MetajaxError(f"The tokenizer is damaged ({error}). Get a new copy.") from error
        # Version 1.0 changed the interface, and transformers still holds users to the one before.
        if hasattr(encoder, "compile"):
            cut = library.Truncation(self.most_tokens)
            return functools.partial(encoder.compile().encode_batch, padding=None, truncation=cut)
        encoder.no_padding()
        encoder.enable_truncation(self.most_tokens)
        return encoder.encode_batch_fast
