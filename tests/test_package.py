"""The package's layers, its imports and its documented examples."""

import ast
import doctest
import importlib
import re
from pathlib import Path

import pytest
from helpers import python

import metajax
from examples import reweight_noisy_labels

ROOT = Path(__file__).parent.parent
# Each layer may import only those before it.
LAYERS = """errors storage episode environment tracing ops models data pretrained gradients learners
    training testing runs serving cli train __main__"""


def test_imports_run_downward():
    layers, package = LAYERS.split(), Path(metajax.__file__).parent
    for file in package.rglob("*.py"):
        layer = file.relative_to(package).parts[0].removesuffix(".py")
        nodes = ast.walk(ast.parse(file.read_text())) if layer != "__init__" else []
        for node in (node for node in nodes if isinstance(node, ast.ImportFrom)):
            for parts in (f"{node.module}.{alias.name}".split(".") for alias in node.names):
                if parts[0] == "metajax":
                    assert layers.index(parts[1]) <= layers.index(layer), (file, parts)


def test_importing_is_light_and_changes_no_setting():
    program = """
import sys, metajax, metajax.cli
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
from metajax import *
assert before.items() <= jax.config.values.items()
assert not {"orbax.checkpoint", "tensorflow_datasets", "matplotlib.figure"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)
assert use_all_cores() == len(jax.devices("cpu")) == 3
"""
    finished = python("-c", program)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize("module", ["gradients.inner_loop", "serving.classifier"])
def test_docstring_example(module):
    results = doctest.testmod(importlib.import_module(f"metajax.{module}"))
    assert results.attempted and not results.failed


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/library.md"])
def test_documented_examples_run(page, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    finished = python("-c", "\n".join(blocks), cwd=tmp_path)
    assert blocks and finished.returncode == 0, finished.stderr


def test_the_bilevel_example_learns_to_distrust_wrong_labels():
    equal, learned, right, wrong = reweight_noisy_labels.main().values()
    assert equal < 0.7 < 0.85 < learned
    assert wrong < 0.2 < 0.6 < right
