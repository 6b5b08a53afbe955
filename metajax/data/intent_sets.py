"""A layout of intents as a data set of tokens."""

import dataclasses

import numpy as np

from metajax.data.classes import Classes
from metajax.data.dataset import Dataset
from metajax.data.intents import Layout, TestTask, Utterance, class_of, grouped
from metajax.data.preprocessing import Preprocess
from metajax.data.tokens import Tokenizing
from metajax.errors import MetajaxError


def intent_set(
    name: str, layout: Layout, tokenizing: Preprocess | None, train_tokens: int | None
) -> Dataset:
    """Classes are intents, and families are domains. Training texts end at `train_tokens`."""
    if not isinstance(tokenizing, Tokenizing):
        raise MetajaxError(
            "This data is text, which needs a text encoder. Set model.pretrained to one, as the "
            "config protonet-intents does, or pass load() the encoder's preprocess."
        )
    most = min(train_tokens or tokenizing.most_tokens, tokenizing.most_tokens)
    short = dataclasses.replace(tokenizing, most_tokens=most)
    classes = {
        "train": _classes(layout.train, short, f"the train split of {name}"),
        "validation": _classes(layout.valid, tokenizing, f"the validation split of {name}"),
    }
    tasks = {title: _task(title, task, tokenizing) for title, task in layout.tasks.items()}
    shape = classes["train"].x.shape[1:]
    return Dataset(name, shape, classes, preprocess=tokenizing, tasks=tasks, is_uneven=True)


def _classes(rows: list[Utterance], tokenizing: Tokenizing, title: str) -> Classes:
    groups = dict(sorted(grouped(rows, class_of).items()))
    classes = _tokenized(list(groups), list(groups.values()), tokenizing, title)
    return dataclasses.replace(classes, families=tuple(g[0].domain for g in groups.values()))


def _task(name: str, task: TestTask, tokenizing: Tokenizing) -> Classes:
    """The groups that `task_sampler` takes."""
    support, queries = (grouped(rows, lambda row: row.intent) for rows in task)
    intents = sorted(support)
    for intent in sorted(set(queries) - set(support)):
        raise MetajaxError(
            f"The task {name!r} tests the intent {intent!r}, but its train.tsv has no example of "
            "it. Add one, or delete that intent from its test.tsv."
        )
    if not queries:
        raise MetajaxError(f"The task {name!r} has nothing to test. Add rows to its test.tsv.")
    groups = [part[intent] for part in (support, queries) for intent in intents]
    return _tokenized(2 * intents, groups, tokenizing, f"the task {name!r}")


def _tokenized(
    names: list[str], groups: list[list[Utterance]], tokenizing: Tokenizing, title: str
) -> Classes:
    if not groups:
        raise MetajaxError(f"There are no examples in {title}. Add some.")
    tokens = tokenizing([row.text for group in groups for row in group])
    return Classes(tokens, np.array(list(map(len, groups)), np.int32), tuple(names), title)
