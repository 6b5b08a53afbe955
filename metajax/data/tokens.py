"""Text as rows of token ids."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from metajax.errors import MetajaxError, optional_module
from metajax.models.bert import PADDING
from metajax.models.words import BLANK, FIRST_WORD, UNKNOWN

# No token is this long, so cutting a text here changes nothing and bounds the tokenizer's work.
_MOST_CHARACTERS_A_TOKEN = 200


def words_in(text: str) -> list[str]:
    """The words of `text` in lower case. A run of underscores, which marks a blank, is one."""
    return re.findall(r"_+|[^\W_]+(?:['.&-][^\W_]+)*", text.lower())


@dataclasses.dataclass(frozen=True)
class Tokenizing:
    """Turns texts into token ids.

    Attributes:
        tokenizer: The contents of a `tokenizer.json`, or the whole words that `models.Words` knows.
        most_tokens: Longer texts lose their end.
    """

    tokenizer: str | tuple[str, ...] = dataclasses.field(repr=False)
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
        if isinstance(self.tokenizer, str):
            lists = [encoding.ids for encoding in self._encode(cased)]
        else:
            lists = [list(map(self._word_id, words_in(text)[: self.most_tokens])) for text in cased]
        rows = np.full((len(lists), max([1, *map(len, lists)])), PADDING, np.int32)
        for row, tokens in zip(rows, lists, strict=True):
            row[: len(tokens)] = tokens
        return rows

    @functools.cached_property
    def word_ids(self) -> dict[str, int]:
        """The id of each whole word."""
        return {word: index for index, word in enumerate(self.tokenizer, start=FIRST_WORD)}

    def _word_id(self, word: str) -> int:
        """A word that is known only in its other number, singular or plural, counts as that."""
        forms = (word, f"{word}s", word.removesuffix("s"))
        known = (self.word_ids[form] for form in forms if form in self.word_ids)
        return BLANK if word.startswith("_") else next(known, UNKNOWN)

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
