import os
import socket
from pathlib import Path

import hypothesis
import jax
import pytest
import tiny_encoders
from typer.testing import CliRunner

from metajax.cli import app, process

# More devices than some tests have tasks, and a count that divides few of them.
jax.config.update("jax_num_cpu_devices", 4)
# The tests' programs are small and run once, so optimising them would only slow the suite.
jax.config.update("jax_disable_most_optimizations", True)
if jax.__version_info__ < (0, 11):
    # This code generator compiles four times as fast, here and in child processes.
    os.environ["XLA_FLAGS"] = f"--xla_cpu_use_fusion_emitters=false {os.getenv('XLA_FLAGS', '')}"

hypothesis.settings.register_profile(
    "quick", max_examples=12, deadline=None, derandomize=True, database=None
)
hypothesis.settings.load_profile("quick")

REAL_DATA = os.environ.get("METAJAX_DATA")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Keep every test away from the user's caches and data, and from the network."""
    with socket.socket() as refusing, pytest.MonkeyPatch.context() as patch:
        refusing.bind(("127.0.0.1", 0))
        patch.setenv("METAJAX_MIRROR", f"http://127.0.0.1:{refusing.getsockname()[1]}")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setenv("METAJAX_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("tfds")))
        patch.delenv("METAJAX_DATA", raising=False)
        yield


@pytest.fixture
def real_data():
    if not REAL_DATA:
        pytest.skip("set METAJAX_DATA to a folder with Omniglot, CIFAR-100 and their split lists")
    return Path(REAL_DATA)


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs a command in this process, without changing its JAX settings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(process, "set_up", lambda: None)

    def run(*arguments, exit_code=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.stderr if exit_code else result.stdout

    return run


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    """A folder of tiny encoders, each under the name of the real one."""
    return tiny_encoders.write_all(tmp_path_factory.mktemp("encoders"))


@pytest.fixture
def usual_encoders(encoders, tmp_path, monkeypatch):
    """Work in a folder where the default encoders' names lead to the tiny ones."""
    monkeypatch.chdir(tmp_path)
    for publisher in encoders.iterdir():
        (tmp_path / publisher.name).symlink_to(publisher)
