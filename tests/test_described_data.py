"""Missing words, attributes and captions, from their files to a saved classifier."""

import json
from pathlib import Path

import numpy as np
import pytest
import stand_ins
from helpers import assert_identical
from stand_ins import COLOURS

from metajax import Classifier, MetajaxError, data
from metajax.models.words import BLANK, FIRST_WORD


def test_a_held_out_word_is_blanked_in_unseen_sentences(tmp_path):
    rng, words = np.random.default_rng(0), [f"w{index:02}" for index in range(30)]
    files = {
        split: [" ".join(rng.choice(words, 6)) for _ in range(90)]
        for split in ("train", "valid", "test")
    }
    files["test"] += files["train"][:20]
    for split, lines in files.items():
        (tmp_path / f"ptb.{split}.txt").write_text("".join(f" {line} \n" for line in lines))
    classes = data.load("ptb", tmp_path).classes
    assert sorted(name for part in classes.values() for name in part.names) == words
    for word, rows in classes["test"].groups().items():
        said = {
            " ".join(word if i == BLANK else words[i - FIRST_WORD] for i in row[:6]) for row in rows
        }
        assert said == {line for line in files["test"][:90] if line.split().count(word) == 1}


def test_upstreams_animals_are_split_as_published_and_scaled_by_seen_ones(tmp_path):
    rng, names = np.random.default_rng(0), [f"blue+whale{index}" for index in range(12)]

    def text(rows):
        return "\n".join("\t".join(map(str, row)) for row in rows).encode()

    base = {
        "classes.txt": text(enumerate(names, 1)),
        "testclasses.txt": text([[names[0]], [names[7]]]),
        "predicate-matrix-continuous.txt": text(rng.uniform(0, 100, (12, 3))),
    }
    features = {
        f"Features/surf-hist/{n}/{n}_{i}.txt": text(rng.integers(0, 9, (1, 5)))
        for n in names
        for i in range(3)
    }
    for name, files in (("base", base), ("features-surf", features)):
        inside = {f"Animals_with_Attributes/{place}": each for place, each in files.items()}
        stand_ins.tar(tmp_path / f"AwA-{name}.tar.bz2", inside)
    standard, tuning = (data.load(name, tmp_path) for name in ("awa", "awa-tuning"))
    assert [len(part) for part in standard.classes.values()] == [10, 2, 2]
    assert [len(part) for part in tuning.classes.values()] == [8, 2, 2]
    assert set(standard.classes["test"].names) == {"0", "7"}
    np.testing.assert_allclose(tuning.classes["train"].x.mean(0), 0, atol=1e-5)
    np.testing.assert_allclose(tuning.descriptions["train"].mean(0), 0, atol=1e-5)


def captioned(folder, each=10):
    stand_ins.photos(folder, each=each)
    return [
        {
            "image": f"{name}/{index}.png",
            "captions": [f"a {name} thing", f"very {name}"],
            "label": name,
        }
        for name in COLOURS
        for index in range(each)
    ]


def listing(folder, rows, encoding="utf-8", separator="\n"):
    (folder / "captions.jsonl").write_bytes(separator.join(map(json.dumps, rows)).encode(encoding))
    return folder


def test_captions_as_editors_save_them(tmp_path):
    def loaded(*arguments):
        dataset = data.load("captions", listing(tmp_path, *arguments), 8)
        return dataset.captions, {split: part.x for split, part in dataset.classes.items()}

    rows = captioned(tmp_path)
    clean = loaded(rows)
    assert [len(x) for x in clean[1].values()] == [18, 6, 6]
    assert_identical(loaded(rows, "utf-8-sig", "\r\n\r\n"), clean)
    one_a_line = [row | {"captions": [text]} for row in rows for text in row["captions"]]
    assert_identical(loaded(one_a_line), clean)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": "nowhere.png"}, "fits 0 images"),
        ({"image": "0.png"}, "fits 3 images"),
        ({"captions": []}, "Entry 1 .* no usable captions"),
        ({"label": ""}, "all of them or none"),
        ({"label": "odd"}, "1 images labelled 'odd'"),
    ],
)
def test_faults_in_captions_are_named(tmp_path, change, message):
    first, *rest = captioned(tmp_path)
    with pytest.raises(MetajaxError, match=message):
        data.load("captions", listing(tmp_path, [first | change, *rest]))


def test_upstreams_aerial_images_are_labelled_by_number(tmp_path):
    numbers = [100 * label + index for label in range(21) for index in (1, 2, 3, 4, 5, 100)]
    (tmp_path / "imgs").mkdir()
    for number in numbers:
        pixels = np.full((4, 4, 3), (number - 1) // 100, np.uint8)
        (tmp_path / f"imgs/{number}.tif").write_bytes(stand_ins.encoded(pixels, "TIFF"))
    images = [{"filename": f"{n}.tif", "sentences": [{"raw": f"Number {n} ."}]} for n in numbers]
    (tmp_path / "dataset.json").write_text(json.dumps({"images": images}))
    groups = data.load("ucm-captions", tmp_path, 4).classes["test"].groups()
    assert [set(groups[name].ravel()) for name in ("agricultural", "tennis court")] == [{0}, {20}]
    unseen = data.load("ucm-captions-unseen", tmp_path, 4).classes
    assert len({name for part in unseen.values() for name in part.names}) == 13 + 3 + 5
    assert [len(part) for part in unseen.values()] == [13, 3, 5]


@pytest.mark.slow
def test_from_captions_to_names_and_choices(command, tmp_path):
    listing(tmp_path / "mine", captioned(tmp_path / "mine"))
    Path("tiny.yaml").write_text(
        "data: {name: captions, image_size: 4}\n"
        "task: {train_captions: 16}\n"
        "model: {name: mlp, depth: 0}\n"
        "describer: {name: words, width: 4}\n"
        "learner: {name: contrastive}\n"
        "train: {steps: 150, tasks: 1, learning_rate: 0.004}\n"
    )
    command("train", "tiny.yaml", "--data", "mine", "--out", "run")
    assert json.loads(Path("run/result.json").read_text())["value"] == 1

    names = ["--name", "Red", "--name", "blue"]
    assert command("predict", "run", "mine/blue/0.png", *names).startswith("blue\t")
    Path("choices.txt").write_text("very green\na red thing\n")
    chosen = command("predict", "run", "mine/red/0.png", "--caption", "choices.txt")
    assert chosen.startswith("a red thing\t")
    command("adapt", "run", *names, "--out", "colours")
    assert Classifier.load("colours").predict(["mine/red/1.png"])[0].label == "Red"
    refused = command("adapt", "run", *names, "--name", "mauve", "--out", "other", exit_code=1)
    assert "No word of 'mauve'" in refused


def test_a_broken_line_of_captions_is_quoted(tmp_path):
    listing(tmp_path, captioned(tmp_path), separator="\n// checked\n")
    with pytest.raises(MetajaxError, match="not JSON near '// checked'"):
        data.load("captions", tmp_path, 8)
