"""Sampling and augmentation."""

import collections
import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from metajax import MetajaxError, data
from metajax.data import augment, splits
from metajax.data.draws import distinct_integers
from metajax.data.samplers import sample

KEY = jax.random.key(0)


def numbered(counts):
    """Example i of class c is the pair (c, i)."""
    x = np.array([(label, index) for label, count in enumerate(counts) for index in range(count)])
    return data.Classes.from_labels(x[::-1], x[::-1, 0])


def test_every_ordered_choice_is_equally_likely():
    draws = jax.vmap(lambda key: distinct_integers(key, 4, 3))(jax.random.split(KEY, 24_000))
    counts = collections.Counter(map(tuple, draws.tolist()))
    assert len(counts) == 24 and all(len(set(choice)) == 3 for choice in counts)
    assert all(abs(count - 1000) < 130 for count in counts.values())


draw = jax.jit(lambda sampler, key: sampler(key))


@given(st.permutations([3, 4, 4, 9]), st.integers(0, 2**31))
def test_episodes_of_uneven_classes_repeat_no_example_and_label_consistently(counts, seed):
    sampler = data.class_sampler(numbered(counts), ways=3, shots=1, queries=2)
    support, query = draw(sampler, jax.random.key(seed))
    assert len({*map(tuple, support.x.tolist() + query.x.tolist())}) == 9
    assert len({*support.x[:, 0].tolist()}) == support.ways == 3
    np.testing.assert_array_equal(query.x[:, 0], support.x[query.y, 0])


def test_impossible_episodes_are_refused():
    with pytest.raises(MetajaxError, match=r"Class '1' .* has 2 examples.* need 3"):
        data.class_sampler(numbered([5, 2, 5]), ways=2, shots=1, queries=2)
    with pytest.raises(MetajaxError, match="needs 4 classes, but the data has 3"):
        data.class_sampler(numbered([5, 5, 5]), ways=4, shots=1)


def test_sinusoids_follow_the_paper():
    support, query = jax.vmap(data.Sinusoids(2, 5))(jax.random.split(KEY, 500))
    x, y = (np.concatenate(pair, 1) for pair in ((support.x, query.x), (support.y, query.y)))
    basis = np.concatenate([np.sin(x), -np.cos(x)], -1)
    coefficients = np.linalg.pinv(basis) @ y
    np.testing.assert_allclose(basis @ coefficients, y, atol=1e-4)
    amplitude, phase = np.hypot(*coefficients.T[0]), np.arctan2(*coefficients.T[0, ::-1])
    ranges = [(a.min(), a.max()) for a in (x, amplitude, phase)]
    np.testing.assert_allclose(ranges, [(-5, 5), (0.1, 5), (0, np.pi)], atol=0.06)


def test_glyphs_of_one_class_look_alike():
    support, query = jax.vmap(data.Glyphs(5, 1, 1))(jax.random.split(KEY, 100))
    distances = ((query.x[:, :, None] - support.x[:, None]) ** 2).sum((3, 4, 5))
    assert 0.5 < (distances.argmin(-1) == query.y).mean() < 0.99
    assert support.x.min() >= 0 and 0.9 < support.x.max() <= 1


def test_mirroring_is_by_class_and_flipping_by_image():
    images = jnp.tile(jnp.array([0.0, 1]).reshape(1, 1, 2, 1), (20, 1, 1, 1))
    mirrored = jax.vmap(augment.mirror_class, (0, None))(jax.random.split(KEY, 20), images)
    assert set(mirrored[:, :, 0, 0, 0].sum(1).tolist()) == {0, 20}
    assert 0 < augment.flip(KEY, images)[:, 0, 0, 0].sum() < 20


def test_affine_moves_a_dot_no_further_than_asked():
    dots = jnp.zeros((200, 9, 11, 2)).at[:, 4, 5].set(1)
    np.testing.assert_array_equal(augment.affine()(KEY, dots), dots)
    moved = augment.compose(augment.affine(shift=2))(KEY, dots)[..., 0]
    columns = (moved.sum(1) * (np.arange(11) - 5)).sum(1)
    np.testing.assert_allclose([columns.min(), columns.max()], [-2, 2], atol=0.1)


@given(st.integers(15, 300))
def test_any_classes_split_without_overlap(count):
    names = [f"class {index}" for index in range(count)]
    parts = splits.by_class(names)
    assert sorted(name for part in parts.values() for name in part) == sorted(names)
    assert min(map(len, parts.values())) >= 5
    assert splits.by_class(names[::-1]) == parts


def in_families(families):
    return dataclasses.replace(numbered([3] * len(families)), families=tuple(families))


def test_classes_come_equally_from_large_enough_families():
    families = np.array(list("abcabcabdaa"))
    sampler = data.class_sampler(in_families(families), 4, 1, families=2)
    drawn = jax.jit(jax.vmap(sampler))(jax.random.split(KEY, 100)).support.x
    drawn = np.asarray(drawn[..., 0], int)
    assert {"".join(sorted(families[row])) for row in drawn} == {"aabb", "aacc", "bbcc"}
    assert all(len(set(row)) == 4 for row in drawn) and len(np.unique(drawn)) == 10
    with pytest.raises(MetajaxError, match="need 1 families of 6 classes"):
        data.class_sampler(in_families(families), 6, 1, families=1)


def test_batches_are_labelled_among_all_the_classes():
    batch = sample(data.batch_sampler(in_families("abcde"), 50), KEY)
    assert batch.ways == len(np.unique(batch.y)) == 5 and (batch.x[:, 0] == batch.y).all()
