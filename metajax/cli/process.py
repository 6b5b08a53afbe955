"""The JAX settings of a command's own process."""

import atexit
import gc
import logging

import jax

from metajax.storage import cache_directory
from metajax.training.devices import use_all_cores

_MOST_CACHE_BYTES = 2**30


def set_up() -> None:
    """Use every core, and keep compiled programs for the next run."""
    use_all_cores()
    # The collector need not search what the imports made, either while working or at exit.
    gc.freeze()
    atexit.register(gc.freeze)
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_directory() / "compiled"))
        jax.config.update("jax_compilation_cache_max_size", _MOST_CACHE_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # Orbax and TFDS report routine events as warnings.
    logging.getLogger("absl").setLevel(logging.ERROR)
