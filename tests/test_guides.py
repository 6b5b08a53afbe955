"""Every command and example in the guides, on tiny encoders and short runs."""

import json
import re
import shlex
from pathlib import Path

import jax
import numpy as np
import pytest
import stand_ins
from stand_ins import COLOURS, table
from tiny_encoders import TOPICS

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parent.parent / "docs"
SHORT = "--set test.episodes=20 --set train.validate_episodes=2 --set train.plan=vmap"


@pytest.fixture
def follow(command, usual_encoders):
    """Runs a guide in order, and gives the output of each of its commands."""

    def run(page, *training):
        outputs = []
        for kind, block in re.findall(
            r"```(sh|python)\n(.*?)```", (DOCS / page).read_text(), re.DOTALL
        ):
            if kind == "python":
                exec(block, {})
            for line in block.splitlines() if kind == "sh" else []:
                _, *words = shlex.split(line.split(" > ")[0])
                extra = [*SHORT.split(), *training] if words[0] == "train" else []
                outputs.append(command(*words, *extra))
        return outputs

    return run


def flowers():
    rows = [(5.1, 3.5, "setosa"), (4.9, 3.4, "setosa"), (6.4, 2.9, "other"), (6.6, 2.8, "other")]
    table(Path("flowers.csv"), ["length", "width", "label"], rows)


def test_images(follow):
    stand_ins.photos(Path("photos"), {"harbour": COLOURS["blue"], "forest": COLOURS["green"]})
    stand_ins.photos(Path("more-photos"), {"roof": COLOURS["red"]})
    stand_ins.photos(Path(), {"new": COLOURS["blue"]}, each=1)
    stand_ins.photos(Path("many-classes"), stand_ins.palette(15), each=6)
    small = "--steps 2 --set data.image_size=16 --set model.width=4"
    _, one, _, changed, *_ = follow("images.md", *small.split())
    assert one.startswith("harbour\t") and "2 classes: harbour (3), roof (3)" in changed
    assert Path("runs/mine/episode.png").is_file()


def test_text(follow, command):
    table(Path("examples.csv"), ["text", "label"], stand_ins.utterances(TOPICS[:3], 3))
    Path("questions.txt").write_text("my card card\n\nbill bill now\n")
    rows = [
        (f"domain{place // 2}", topic, " ".join(f"{word}|Other" for word in text.split()))
        for place, each in enumerate(TOPICS)
        for text, topic in stand_ins.utterances([each], 14)
    ]
    table(Path("utterances.tsv"), None, rows)
    _, _, answers, _, trained, compared, _, evaluated, _ = follow("text.md", "--steps", "2")
    lines = [json.loads(line) for line in answers.splitlines()]
    assert [max(a["probabilities"], key=a["probabilities"].get) for a in lines] == ["card", "bill"]
    result = json.loads(Path("runs/intents/result.json").read_text())
    ((name, figures),) = result["tasks"].items()
    assert figures == {"accuracy": result["value"]} and result["value"] > 0.9
    assert f"  {name}: " in trained and evaluated.splitlines()[:2] == trained.splitlines()[1:3]
    assert "runs/intents@start" in compared
    assert command("predict", "my-intents", "alarm alarm now").startswith("alarm\t")


def test_tables(follow, command):
    flowers()
    table(Path("new-flowers.csv"), ["id", "Width", "Length"], [("a", 2.9, 6.5)])
    table(Path("sites.csv"), ["task", "dose", "target"], stand_ins.lines(40, 12))
    table(
        Path("new-site.csv"), ["dose", "target"], [(x, 1200 + 4 * x) for x in (5, 15, 25, 35, 45)]
    )
    x, y = stand_ins.blobs(9, 10, features=64)
    np.savez("embeddings.npz", x=x, y=y)
    np.save("new-embeddings.npy", x[-1])
    _, typed, written, _, _, value, _, topic, _ = follow("tables.md", "--steps", "200")
    assert typed.startswith("setosa\t") and "new-flowers.csv:2,other," in written
    assert float(value.split()[0]) == pytest.approx(1250, abs=30)
    command("export", "site", "--out", "site.jax")
    exported = jax.export.deserialize(bytearray(Path("site.jax").read_bytes()))
    assert exported.call(np.float32([[12.5]]))["value"][0] == pytest.approx(
        float(value.split()[0]), abs=0.1
    )
    assert json.loads(topic)["label"] == "8"


def test_zero_shot(follow, capsys):
    stand_ins.photos(Path("album"), {"harbour": COLOURS["blue"], "forest": COLOURS["green"]}, 4)
    rows = [
        {"image": str(p.relative_to("album")), "captions": [p.parent.name]}
        for p in Path("album").glob("*/*")
    ]
    Path("album/captions.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("new.jpg").write_bytes(stand_ins.encoded(stand_ins.photo(COLOURS["blue"]), "JPEG"))
    attributes = np.random.default_rng(0).random((20, 3))
    np.savez(
        "animals.npz", x=np.repeat(attributes, 4, 0), y=np.arange(80) // 4, attributes=attributes
    )
    _, named, captioned, saved, _ = follow(
        "zero-shot.md", "--steps", "2", "--set", "data.image_size=28"
    )
    assert named.startswith(("harbour\t", "forest\t")) and captioned.startswith(("boats", "trees"))
    assert "2 classes: forest, harbour" in saved
    assert capsys.readouterr().out.strip() in ("zebra", "whale")


def test_classifiers(follow, capsys):
    flowers()
    follow("classifiers.md")
    assert capsys.readouterr().out.startswith("setosa")
