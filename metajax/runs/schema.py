"""What a config may say."""

from typing import Annotated, Any, Literal, TypeVar

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from metajax.data.prompts import TEMPLATES
from metajax.errors import MetajaxError, unknown_name

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Steps = Annotated[int, Field(ge=1, lt=2**31)]
Count = Annotated[int, Field(ge=1, le=10_000)]
Ways = Annotated[int, Field(ge=2, le=10_000)]
Width = Annotated[int, Field(ge=1, le=4096)]
Episodes = Annotated[int, Field(ge=2, le=10_000_000)]


class Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Augment(Section):
    mirror_class: bool = False
    flip: bool = False
    turn: bool = False
    shift: NonNegativeFloat = 0.0
    rotate: NonNegativeFloat = 0.0
    stretch: Annotated[float, Field(ge=0, lt=0.5)] = 0.0


class Columns(Section):
    text: str | None = None
    label: str | None = None
    target: str | None = None
    task: str | None = None
    features: list[str] | None = None


class Data(Section):
    name: str = "sinusoid"
    path: str | None = None
    image_size: Annotated[int, Field(ge=1, le=1024)] | None = None
    augment: Augment = Augment()
    columns: Columns = Columns()
    train_tokens: Annotated[int, Field(ge=3)] | None = None
    templates: Annotated[list[str], Field(max_length=100)] = list(TEMPLATES)


class Task(Section):
    ways: Ways = 5
    shots: Count = 1
    queries: Count | None = None
    train_ways: Ways | None = None
    train_shots: Count | None = None
    train_queries: Count | None = None
    families: Count | None = None
    train_families: Count | None = None
    sights: Annotated[int, Field(ge=2, le=1000)] | None = None
    pairs: bool = False
    train_pairs: bool | None = None
    captions: Ways | None = None
    train_captions: Ways | None = None
    train_streams: Count = 1
    length: Count = 20
    batch_size: Count = 64


class Variant(Section):
    """Changes to the task, for a further test. It has no sights, pairs or captions unasked."""

    ways: Ways | None = None
    shots: Count | None = None
    queries: Count | None = None
    sights: Annotated[int, Field(ge=2, le=1000)] | None = None
    pairs: bool | None = None
    captions: Ways | None = None
    length: Count | None = None

    @property
    def label(self) -> str:
        return "_".join(f"{k}{v}" for k, v in self.model_dump(exclude_none=True).items())

    def of(self, task: Task) -> Task:
        plain = {"sights": None, "pairs": False, "captions": None}
        return task.model_copy(update=plain | self.model_dump(exclude_none=True))


class Network(Section):
    name: Literal["conv4", "resnet12", "mlp", "maps", "words"] = "conv4"
    width: Width | list[Width] = 64
    features: Width | None = None
    pool: bool = True
    average: bool = False
    window: Annotated[int, Field(ge=0, le=100)] = 0
    word_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.1
    centred_head: bool = False
    depth: Annotated[int, Field(ge=0, le=100)] = 2
    pretrained: str | None = None
    frozen: bool | list[str] = False


class Train(Section):
    steps: Steps = 1000
    tasks: Count = 8
    learning_rate: PositiveFloat = 1e-3
    schedule: Literal["constant", "cosine"] = "cosine"
    halve_every: PositiveInt | None = None
    warmup_steps: NonNegativeInt = 0
    weight_decay: NonNegativeFloat = 0.0
    clip_norm: PositiveFloat | None = None
    clip_value: PositiveFloat | None = None
    validate_every: PositiveInt | None = None
    validate_episodes: Episodes = 600
    checkpoint_seconds: NonNegativeFloat = 30.0
    plan: Literal["auto", "vmap", "sequential"] = "auto"


class Test(Section):
    episodes: Episodes = 2000
    seed: Seed = 0
    also: Annotated[list[Variant], Field(max_length=100)] = []


class Config(Section):
    """A whole run. The keys of `learner`, beside `name`, are its method's own."""

    seed: Seed = 0
    data: Data = Data()
    task: Task = Task()
    model: Network = Network()
    describer: Network = Network(name="mlp", depth=0)
    learner: dict[str, Any] = Field(default_factory=dict)
    train: Train = Train()
    test: Test = Test()

    def tested_tasks(self) -> dict[str, Task]:
        """The task, under the label "", and then each variant of it that differs."""
        variants = {variant.label: variant.of(self.task) for variant in self.test.also}
        return {"": self.task} | {k: v for k, v in variants.items() if k and v != self.task}


SectionType = TypeVar("SectionType", bound=pydantic.BaseModel)


def validated(section: type[SectionType], values: Any, prefix: str = "") -> SectionType:
    """Check `values` against `section`, and word the first fault for the user."""
    try:
        return section.model_validate(values)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        key = prefix + ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            raise unknown_key(key, [prefix + known for known in keys_of(section)]) from error
        if fault["type"] == "missing":
            raise MetajaxError(f"The config has no {key}. Add it.") from error
        rule = "should be a mapping of keys" if fault["type"] == "model_type" else fault["msg"]
        rule = rule.removeprefix("Input ")
        raise MetajaxError(f"{key} {rule}, not {fault['input']!r}.") from error


def keys_of(section: type[pydantic.BaseModel]) -> list[str]:
    """Every dotted key of `section`."""
    keys = []
    for name, field in section.model_fields.items():
        keys.append(name)
        if isinstance(field.default, Section):
            keys += [f"{name}.{key}" for key in keys_of(type(field.default))]
    return keys


def unknown_key(key: str, known: list[str]) -> MetajaxError:
    """Suggest the same key in its right section, or else the nearest spelling."""
    misplaced = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    if misplaced:
        return MetajaxError(f"Unknown config key {key!r}. Did you mean {misplaced[0]!r}?")
    return unknown_name("config key", key, known)
