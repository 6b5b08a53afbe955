"""Pretrained encoders: their files, their values and their derivatives."""

import http.server
import json
import os
import shutil
import threading
import zlib

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from helpers import assert_close, assert_gradient_matches_differences, assert_identical, python
from hypothesis import strategies as st
from PIL import Image
from tiny_encoders import IMAGES, TEXT

import metajax
from metajax import Episode, Examples, MetajaxError, models, pretrained
from metajax.data.packing import packed, packed_in_order
from metajax.models.resnet import ResNet, ResNetShape
from metajax.serving.frozen import OnEncoder

KEY = jax.random.key(0)
TEXTS = ["Transfer $50 to my savings account, please.", "où est la gare ?", "long text " * 300, "a"]
# Three projections of each embedding that sentence-transformers, transformers and timm give.
REFERENCE = {
    TEXT: [
        [0.06035, 0.00871, -0.05027],
        [-0.07226, -0.08901, -0.02384],
        [-0.01385, -0.05535, -0.04551],
        [0.08878, 0.04341, -0.04124],
    ],
    IMAGES: [[1.46877, -3.46561, -5.1563], [2.31499, -3.14308, -5.64692]],
    "timm/resnet18.a1_in1k": [[-0.1745, -0.01404, 0.15885], [-0.15126, -0.02223, 0.12683]],
}


def picture(width, height):
    y, x = np.mgrid[:height, :width]
    waves = np.sin(np.stack([x / 9 + y / 31, x * y / 2000, y / 5 - x / 17], -1))
    return Image.fromarray((127 + 120 * waves).astype(np.uint8))


@pytest.mark.slow
@pytest.mark.skipif(
    not os.environ.get("METAJAX_TEST_HUB"), reason="set METAJAX_TEST_HUB=1 to download"
)
@pytest.mark.parametrize("name", REFERENCE)
def test_real_encoders_match_their_reference(name):
    inputs = TEXTS if name == TEXT else [picture(256, 256), picture(333, 517)]
    embeddings = OnEncoder(*pretrained.load(name)).encode(inputs)
    axes = np.sin(np.arange(3 * embeddings.shape[1])).reshape(-1, 3)
    actual = embeddings @ axes / np.linalg.norm(axes, axis=0)
    np.testing.assert_allclose(actual, REFERENCE[name], atol=1e-4)


def test_packing_changes_no_embedding(encoders):
    module, preprocess = pretrained.load(encoders / TEXT)
    texts = [" ".join(["card", "my"][: 1 + n % 2] * n) for n in range(30)] + ["\ud800 rain"]
    alone = nnx.jit(lambda module, x: module(x))(module, preprocess(texts))
    assert_close(OnEncoder(module, preprocess).encode(texts), alone, 1e-5)


@hypothesis.given(st.lists(st.integers(0, 256), min_size=1, max_size=300))
def test_packing_keeps_every_token_in_a_few_shapes(lengths):
    numbers = np.arange(256 * len(lengths), dtype=np.int32).reshape(-1, 256)
    tokens = np.where(np.arange(256) < np.array(lengths)[:, None], numbers, -1)
    shapes = {(max(1, size // n), n) for size in (32, 128, 384, 1024) for n in (32, 64, 128, 256)}
    for batches in (packed(tokens), packed_in_order(tokens, range(len(tokens)), 384)):
        rebuilt, seen = np.full_like(tokens, -1), []
        for batch in batches:
            real = batch.owners >= 0
            rebuilt[batch.texts[batch.owners[real]], batch.places[real]] = batch.tokens[real]
            seen += batch.texts[batch.texts >= 0].tolist()
            assert batch.tokens.shape in shapes
        assert sorted(seen) == list(range(len(tokens))) and (rebuilt == tokens).all()


def tiny_problem(kind, encoders):
    if kind == TEXT:
        module, preprocess = pretrained.load(encoders / kind)
        x = preprocess(["my card", "rain today now", "card", "the rain"])
    else:
        shape = ResNetShape((1,), False, (0.5,) * 3, (0.25,) * 3)
        module = (
            pretrained.load(encoders / kind)[0]
            if kind == IMAGES
            else ResNet(shape, rngs=nnx.Rngs(0))
        )
        x = np.random.default_rng(0).random((4, 8, 8, 3), np.float32)
    y = jnp.arange(2)
    return module, Episode(*(Examples(part, y, ways=2) for part in jnp.split(x, 2)))


@pytest.mark.parametrize("kind", [TEXT, IMAGES, "resnet"])
def test_exact_maml_through_each_architecture(kind, encoders, float64):
    module, episode = tiny_problem(kind, encoders)
    learner = metajax.maml(models.WithHead(module, 2, rngs=nnx.Rngs(0)), optax.sgd(0.01))
    assert_gradient_matches_differences(learner, episode)


def test_a_pretrained_resnet_keeps_its_statistics(encoders):
    module, episode = tiny_problem("resnet", encoders)
    model = metajax.from_nnx(module)
    run = jax.jit(model.run, static_argnames="normalization")
    trained, state = run(model.initial, episode.support.x, normalization="running")
    assert_identical(state, model.initial.state)
    assert_close(trained, run(model.initial, episode.support.x, normalization="stored")[0], 1e-6)


def test_frozen_parts_are_not_weights(encoders):
    module, episode = tiny_problem(TEXT, encoders)
    partly = metajax.from_nnx(models.freeze(module, ["words", "layers/0"]))
    assert "words" in partly.initial.state and list(partly.initial.weights["layers"]) == [1]
    wholly = models.WithHead(models.freeze(module), 2, rngs=nnx.Rngs(0))
    assert list(metajax.from_nnx(wholly).initial.weights) == ["head"]
    assert_identical(partly.restore(partly.initial)(episode.query.x), module(episode.query.x))


@pytest.mark.parametrize("gradient", ["exact", "first-order", "reptile"])
def test_fine_tuning_a_protonet_by_hand(gradient, float64):
    rng, y = np.random.default_rng(0), jnp.arange(4) % 2
    start, support, query = (jnp.asarray(rng.standard_normal(s)) for s in [(3, 2), (4, 3), (4, 3)])

    def loss(w, x):
        centres = jnp.stack([(support @ w)[c::2].mean(0) for c in (0, 1)])
        logits = -jnp.square((x @ w)[:, None] - centres).sum(-1)
        return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

    def descended(w, x):
        for _ in range(2):
            w -= 0.1 * jax.grad(loss)(w, x)
        return w

    by_hand = {
        "exact": jax.grad(lambda w: loss(descended(w, support), query)),
        "first-order": lambda w: jax.grad(loss)(descended(w, support), query),
        "reptile": lambda w: w - descended(w, query),
    }
    plain = metajax.protonet(metajax.Model(start, lambda w, x, **mode: x @ w))
    learner = metajax.fine_tuned(plain, optax.sgd(0.1), 2, gradient=gradient)
    episode = Episode(Examples(support, y, ways=2), Examples(query, y, ways=2))
    actual = jax.jit(jax.grad(lambda w: learner.loss(metajax.Params(w), episode, KEY)[0]))(start)
    assert_close(actual, jax.jit(by_hand[gradient])(start), 1e-9)
    scored = jax.jit(learner.score)(metajax.Params(start), episode)["loss"]
    assert_close(scored, loss(descended(start, support), query), 1e-9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "the architecture 'gpt2', which metajax cannot run"),
        ({"hidden_act": "relu"}, "hidden_act 'relu'"),
        ({"num_hidden_layers": 3}, "no tensor that fits layers.2"),
    ],
)
def test_other_models_are_refused_by_name(change, message, encoders, tmp_path):
    file = shutil.copytree(encoders / TEXT, tmp_path / "model") / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(MetajaxError, match=message):
        pretrained.load(file.parent)


@pytest.mark.slow
def test_a_model_downloads_once_from_a_hub(encoders, tmp_path):
    requests = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = encoders / self.path.replace("/resolve/main", "").strip("/")
            data = file.read_bytes() if file.is_file() else b""
            requests.append(self.path)
            self.send_response(200 if data else 404)
            headers = {
                "X-Repo-Commit": "a" * 40,
                "ETag": f'"{zlib.crc32(data):040x}"',
                "Content-Length": len(data),
            }
            if not data:
                headers["X-Error-Code"] = (
                    "EntryNotFound" if file.parent.is_dir() else "RepoNotFound"
                )
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            return data

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    program = f"""
from metajax import MetajaxError, pretrained
for name in [{TEXT!r}, {TEXT!r}, "nobody/nothing"]:
    try:
        print(pretrained.load(name).module.output_size)
    except MetajaxError as error:
        print(error)
"""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        settings |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
        }
        finished = python("-c", program, env=settings)
        server.shutdown()
    first, second, missing = finished.stdout.splitlines()
    assert first == second == "24" and "neither a folder nor a model" in missing
    assert requests.count(f"/{TEXT}/resolve/main/modules.json") == 1
