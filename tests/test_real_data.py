"""The benchmarks' real files give the published splits."""

import jax
import numpy as np
import pytest

from metajax import MetajaxError, data

pytestmark = pytest.mark.slow
LISTS = {"train": "train.txt", "validation": "val.txt", "test": "test.txt"}


def test_omniglot_protocols(real_data):
    for split, classes in data.load("omniglot", real_data).classes.items():
        published = (real_data / "omniglot/splits/vinyals" / LISTS[split]).read_text().split()
        assert {name.split("/", 1)[1] for name in classes.names} == set(published)
        assert set(classes.counts) == {20} and 0.05 < classes.x.mean() / 255 < 0.12

    random = data.load("omniglot-random", real_data).classes
    assert [len(part) // 4 for part in random.values()] == [1100, 100, 423]
    assert len({name.rsplit("/", 1)[0] for part in random.values() for name in part.names}) == 1623

    lake = data.load("omniglot-lake", real_data)
    seen = lake.classes["train"].names + lake.classes["validation"].names
    assert len(seen) == 4 * 964 and all(name.startswith("background/") for name in seen)
    support, query = jax.device_get(lake.sampler("test", 20, 1).episodes)
    overlaps = np.einsum("rqhwc,rshwc->rqs", query.x, support.x, optimize=True)
    # Chance is 5%, so the runs' answers are lined up with their images.
    assert overlaps.shape == (20, 20, 20) and (overlaps.argmax(-1) == query.y).mean() > 0.12
    with pytest.raises(MetajaxError, match="fixed at 20 ways"):
        lake.sampler("test", 5, 1)


@pytest.mark.parametrize("name", ["cifar-fs", "fc100"])
def test_cifar_splits(real_data, name):
    folder = real_data / "cifar100/splits" / name.replace("-", "_")
    for split, classes in data.load(name, real_data).classes.items():
        assert set(classes.names) == set((folder / LISTS[split]).read_text().split())
        assert len(set(classes.counts)) == 1


def test_the_sets_of_words_animals_and_captions(real_data):
    words = data.load("ptb", real_data).classes
    assert not set(words["test"].names) & set(words["train"].names) and len(words["test"]) > 100
    animals = data.load("awa", real_data)
    assert [animals.descriptions[s].shape for s in ("train", "test")] == [(40, 1, 85), (10, 1, 85)]
    aerial = data.load("ucm-captions", real_data, 8)
    assert len(aerial.classes["test"]) == 21 and aerial.captions["test"].shape[1] == 5
