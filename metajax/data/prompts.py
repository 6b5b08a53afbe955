"""Class names as text for an encoder to read."""

import re
from collections.abc import Sequence

from metajax.errors import MetajaxError

TEMPLATES = ("{}", "this is a {}")


def as_phrases(names: Sequence[str]) -> list[str]:
    """Names such as card_lost and PlayMusic, as words."""
    spaced = (re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name) for name in names)
    return [re.sub(r"[_./-]+", " ", name).strip().lower() for name in spaced]


def prompts(names: Sequence[str], templates: Sequence[str] = TEMPLATES) -> list[str]:
    """Each name in turn, in place of the {} in each template."""
    if not templates or not all("{}" in template for template in templates):
        raise MetajaxError("Each template needs a {} for the class's name, as in 'this is a {}'.")
    return [template.replace("{}", name) for name in as_phrases(names) for template in templates]
