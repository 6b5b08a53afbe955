"""Writes a model as StableHLO, which `jax.export.deserialize` runs without metajax."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from metajax.data.images import Framing
from metajax.data.preprocessing import Preprocess, record_of
from metajax.data.tokens import Tokenizing
from metajax.episode import PyTree
from metajax.errors import MetajaxError
from metajax.ops.fast_path import as_written
from metajax.serving.store import is_saved, require_free
from metajax.storage import replacing, write_text

_PLATFORMS = ("cpu", "cuda", "tpu")


def write_exported(
    f: Callable[[jax.Array], PyTree],
    preprocess: Preprocess,
    about: dict[str, Any],
    path: Path,
    overwrite: bool,
) -> Path:
    """Write `f` for batches of any size, and beside it a description, whose path this returns."""
    description = path.with_name(f"{path.name}.json")
    if is_saved(path):
        raise MetajaxError(
            f"{path} is a classifier and not a program, so it is kept. Name another."
        )
    for file in (path, description):
        require_free(file, overwrite)
    if isinstance(preprocess, Tokenizing):
        limit = [f"tokens <= {preprocess.most_tokens}"]
        batch = jax.ShapeDtypeStruct(
            jax.export.symbolic_shape("rows, tokens", constraints=limit), np.int32
        )
    else:
        rows = jax.export.symbolic_shape("rows")
        if isinstance(preprocess, Framing):
            shape = (preprocess.size, preprocess.size, preprocess.channels)
            batch = jax.ShapeDtypeStruct((*rows, *shape), np.uint8)
        else:
            batch = jax.ShapeDtypeStruct((*rows, *preprocess.shape), np.float32)

    # Models count their rows with len(), which a symbolic size does not allow.
    each = jax.vmap(lambda row: jax.tree.map(lambda a: a[0], f(row[None])))
    with as_written():
        program = jax.export.export(jax.jit(each), platforms=_PLATFORMS)(batch)
    with replacing(path) as partial:
        partial.write_bytes(program.serialize())
    details = about | {"jax": jax.__version__, "preprocess": record_of(preprocess)}
    write_text(description, json.dumps(details, indent=2) + "\n")
    return description
