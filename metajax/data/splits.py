"""The benchmarks' splits by class. None of them depends on a seed."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

Splits = dict[str, list[str]]

_VINYALS_VALIDATION = "Armenian Bengali Early_Aramaic Hebrew Mkhedruli_(Georgian)"
_VINYALS_TEST = """Kannada Keble Malayalam Manipuri Mongolian Old_Church_Slavonic_(Cyrillic) Oriya
    Sylheti Syriac_(Serto) Tengwar Tibetan ULOG"""
_VINYALS_TEST_GURMUKHI = tuple(f"/Gurmukhi/character{number}" for number in range(42, 46))
_CIFAR_FS_VALIDATION = """beaver beetle butterfly camel cattle crab crocodile flatfish lamp
    maple_tree motorcycle otter sea shark television tractor"""
_CIFAR_FS_TEST = """baby bed bicycle chimpanzee fox leopard man pickup_truck plain poppy rocket rose
    snail sweet_pepper table telephone wardrobe whale woman worm"""
_FC100_VALIDATION = """bear camel cattle chimpanzee crab elephant hamster kangaroo leopard lion
    lobster mouse rabbit shrew snail spider squirrel tiger wolf worm"""
_FC100_TEST = """baby beaver bee beetle boy butterfly caterpillar cockroach dolphin fox girl man
    otter porcupine possum raccoon seal skunk whale woman"""


def vinyals(names: Sequence[str]) -> Splits:
    """1,028 / 172 / 423 Omniglot characters, split by alphabet but for four of Gurmukhi."""
    test = _in_alphabets(names, _VINYALS_TEST.split())
    test += [name for name in names if name.endswith(_VINYALS_TEST_GURMUKHI)]
    return _hold_out(names, _in_alphabets(names, _VINYALS_VALIDATION.split()), test)


def random_characters(names: Sequence[str]) -> Splits:
    """1,100 / 100 / 423 Omniglot characters, ignoring alphabets, as in the MAML paper."""
    return at_random(names, validation=100, test=423)


def lake(names: Sequence[str]) -> Splits:
    """The background alphabets, five of them for validation, and the evaluation alphabets."""
    test = [name for name in names if name.startswith("evaluation/")]
    return _hold_out(names, _in_alphabets(names, _VINYALS_VALIDATION.split()), test)


def cifar_fs(names: Sequence[str]) -> Splits:
    """64 / 16 / 20 CIFAR-100 classes (Bertinetto et al., 2019)."""
    return _hold_out(names, _CIFAR_FS_VALIDATION.split(), _CIFAR_FS_TEST.split())


def fc100(names: Sequence[str]) -> Splits:
    """60 / 20 / 20 CIFAR-100 classes, split by superclass (Oreshkin et al., 2018)."""
    return _hold_out(names, _FC100_VALIDATION.split(), _FC100_TEST.split())


def ravi(names: Sequence[str]) -> Splits:
    """64 / 16 / 20 miniImageNet classes, whose names begin with their split."""
    held_out = ([n for n in names if n.startswith(split)] for split in ("validation/", "test/"))
    return _hold_out(names, *held_out)


def by_class(names: Sequence[str]) -> Splits:
    """64% / 16% / 20% of any classes, with at least five held out for each if there are 15."""
    fewest = min(5, len(names) // 3)
    validation, test = (max(fewest, math.ceil(len(names) * share / 100)) for share in (16, 20))
    return at_random(names, validation, test)


def alphabet(name: str) -> str:
    """The alphabet in the name of an Omniglot character."""
    return name.split("/")[1]


def _in_alphabets(names: Sequence[str], alphabets: Collection[str]) -> list[str]:
    return [name for name in names if alphabet(name) in alphabets]


def at_random(names: Sequence[str], validation: int, test: int) -> Splits:
    """Hold out this many names for validation and for test, by one fixed shuffle."""
    # NumPy promises that this generator's stream never changes.
    shuffled = np.random.RandomState(0).permutation(sorted(names)).tolist()
    return _hold_out(names, shuffled[test : test + validation], shuffled[:test])


def _hold_out(names: Sequence[str], validation: Iterable[str], test: Iterable[str]) -> Splits:
    held_out = {"validation": sorted(validation), "test": sorted(test)}
    return {"train": sorted(set(names).difference(*held_out.values())), **held_out}
