"""The saved classifier: its head, its calibration, its file and its export."""

import csv
import io
import json
import zipfile

import hypothesis
import jax
import numpy as np
import optax
import pytest
import stand_ins
from flax import nnx
from helpers import assert_close, identity, python
from hypothesis import strategies as st
from tiny_encoders import TOPICS

import metajax
from benchmarks.few_examples import auroc, calibration_error
from metajax import Classifier, Examples, MetajaxError
from metajax.data.prompts import as_phrases
from metajax.serving import store
from metajax.serving.discriminant import candidates
from metajax.serving.folds import arranged
from metajax.serving.names import telling_classes

KEY = jax.random.key(0)


def shares(classifier, inputs):
    return np.array([list(answer.probabilities.values()) for answer in classifier.predict(inputs)])


def assert_survives_saving_and_export(classifier, inputs, arrays, folder, learner=None):
    expected = classifier.predict(inputs)
    classifier.save(folder / "saved")
    loaded = Classifier.load(folder / "saved", learner)
    assert loaded.predict(inputs) == expected and loaded.validation == classifier.validation
    about = json.loads(loaded.export(folder / "program").read_text())
    answers = jax.export.deserialize(bytearray((folder / "program").read_bytes())).call(arrays)
    assert about["classes"] == list(classifier.classes)
    assert_close(answers["probabilities"], [list(a.probabilities.values()) for a in expected], 1e-3)
    np.testing.assert_allclose(answers["familiarity"], [a.familiarity for a in expected], atol=0.02)


def test_the_head_is_shrunken_discriminant_analysis():
    x, y = stand_ins.blobs(3, 4, features=15)
    head, queries = candidates(x, y, by_direction=False)[0], stand_ins.blobs(3, 1, 15, seed=1)[0]
    z, asked = ((a - x.mean(0)) / x.std(0) for a in (x, queries))
    means = z.reshape(3, 4, -1).mean(1)
    scatter = (z - means[y]).T @ (z - means[y])
    precision = np.linalg.inv(np.eye(15) + scatter * 15 / np.trace(scatter) / 3)
    gaps = asked[:, None] - means
    assert_close(head(queries).outputs, -np.einsum("qci,ij,qcj->qc", gaps, precision, gaps), 1e-5)


def test_probabilities_and_rejection_hold_on_new_data():
    def draw(each, seed):
        y = np.repeat(np.arange(10), each)
        return 2 * np.eye(10, 80)[y] + 0.6 * np.random.default_rng(seed).standard_normal(
            (len(y), 80)
        ), y

    classifier, (x, y) = Classifier.adapt(*draw(60, 0)), draw(300, 1)
    answers = classifier.predict(x)
    is_right = np.array([answer.label for answer in answers]) == y.astype(str)
    assert 0.7 < is_right.mean() < 0.95
    assert classifier.validation["accuracy"] == pytest.approx(is_right.mean(), abs=0.05)
    assert calibration_error(np.array([answer.probability for answer in answers]), is_right) < 0.04
    rejected = [answer.label is None for answer in classifier.predict(x, reject=0.1)]
    assert np.mean(rejected) == pytest.approx(0.1, abs=0.05)
    assert classifier.predict(-np.ones((1, 80)), reject=0.01)[0].label is None


def test_the_benchmarks_measures():
    assert auroc(np.array([2, 3]), np.array([1, 2])) == 0.875
    assert calibration_error(np.array([0.9, 0.9, 0.5]), np.array([1, 0, 1])) == pytest.approx(
        1.3 / 3
    )


@hypothesis.given(
    st.lists(st.tuples(st.integers(0, 8), st.integers(0, 2)), min_size=2, max_size=40)
)
def test_folds_keep_copies_together_and_every_class_in_training(examples):
    values, classes = np.array(examples).T
    order, folds = arranged(values[:, None].astype(float), classes, 0)
    values, classes = values[order], classes[order]
    assert len(set(zip(values, classes, folds, strict=True))) == len(set(examples))
    for fold in set(folds) - {-1}:
        assert set(classes[folds != fold]) == set(classes)


def test_changing_classes_is_adapting_afresh_in_any_order():
    x, y = stand_ins.blobs(4, 5)
    names = np.array(["NA", "007", "None", "é"])[y]
    first = Classifier.adapt(x[:15], names[:15])
    changed, afresh = (
        first.changed(x[15:], names[15:], remove="NA"),
        Classifier.adapt(x[:4:-1], names[:4:-1]),
    )
    assert changed.classes == ("007", "None", "é") and changed.predict(x) == afresh.predict(x)
    assert first.counts == {"007": 5, "NA": 5, "None": 5}
    with pytest.raises(MetajaxError, match="only the class 'None'"):
        first.changed(remove=["NA", "007"])
    with pytest.raises(MetajaxError, match=r"Unknown class '07'\. Did you mean '007'"):
        first.changed(remove="07")


def test_one_example_a_class_claims_nothing():
    classifier = Classifier.adapt([[0.0], [5.0]], ["low", "high"])
    (answer,) = classifier.predict([[1.0]])
    assert (answer.label, answer.familiarity, classifier.validation) == ("low", None, {})
    for call, message in [
        (lambda: classifier.predict([[1.0]], reject=0.05), "needs two examples"),
        (lambda: classifier.predict([[np.nan]]), "NaN"),
        (lambda: classifier.predict([[1.0, 2.0]]), r"shape \(1,\)"),
        (lambda: classifier.predict("text"), "in a list"),
        (lambda: Classifier.adapt([[0.0], [1.0]], ["a"]), "one label for each"),
        (lambda: Classifier.adapt([[0.0], [1.0]], ["a", None]), "Example 2 has no label"),
        (lambda: Classifier.adapt([], []), "no examples"),
    ]:
        with pytest.raises(MetajaxError, match=message):
            call()


def test_names_count_only_where_they_resemble_their_examples():
    x, y = stand_ins.blobs(20, 2, features=30)
    assert as_phrases(["card_lost", "PlayMusic", "a.b-c"]) == ["card lost", "play music", "a b c"]
    named = x[::2].copy()
    named[3] = -named[3]
    assert set(telling_classes(named, x, y)) == set(range(20)) - {3}
    assert not telling_classes(np.random.default_rng(5).standard_normal((20, 30)), x, y).size


@pytest.mark.parametrize("fine_tune", [False, True])
def test_text(fine_tune, usual_encoders, tmp_path):
    texts, labels = zip(*stand_ins.utterances(TOPICS[:4], 8), strict=True)
    asked, truth = zip(*stand_ins.utterances(TOPICS[:4], 3, seed=1), strict=True)
    classifier = Classifier.adapt(texts, labels, fine_tune=fine_tune)
    assert tuple(answer.label for answer in classifier.predict(asked)) == truth
    assert classifier.keeps_inputs == fine_tune
    assert_close(shares(classifier, asked[:1]), shares(classifier, asked)[:1], 1e-5)
    assert_survives_saving_and_export(classifier, asked, classifier.preprocess(asked), tmp_path)


def test_tuning_draws_classes_together_and_never_sees_what_is_held_out(usual_encoders):
    from metajax.serving.tuning import Tuner

    texts = [text for text, _ in stand_ins.utterances(TOPICS[:4], 3)]
    module, preprocess = metajax.pretrained.load()
    # Each of these classes spans two topics, which the encoder keeps apart.
    model, y, members = metajax.from_nnx(module), np.arange(12) // 6, np.arange(11)
    tuner = Tuner(model, model.params, preprocess(texts), y)
    tuned = tuner.tuned(members, 0)
    before, after = (e[:3] @ e[:11].T for e in (tuner.embeddings, tuner.embedded(tuned)))
    gaps = [cosines[:, 3:6].min() - cosines[:, 6:].max() for cosines in (before, after)]
    assert gaps[1] > gaps[0] + 0.1
    y[11], tuner.embeddings[11] = 0, tuner.embeddings[0]
    assert_close(tuner.tuned(members, 0), tuned, 0)


def test_images(usual_encoders, tmp_path):
    classifier = Classifier.adapt(stand_ins.photos(tmp_path / "photos"))
    asked = [stand_ins.photo(colour, 9, (16, 30)) for colour in stand_ins.COLOURS.values()]
    assert [answer.label for answer in classifier.predict(asked)] == list(stand_ins.COLOURS)
    assert classifier.validation == {"accuracy": 1, "examples": 9} and not classifier.keeps_inputs
    pixels = metajax.data.preprocessing.prepared(classifier.preprocess, asked)
    assert_survives_saving_and_export(classifier, asked, pixels, tmp_path)


def mlp(outputs):
    return metajax.models.MLP(4, [32], outputs, rngs=nnx.Rngs(0))


# Those with a head or a memory have two outputs, and get three classes.
LEARNERS = {
    "anil": lambda: metajax.anil(mlp(2)),
    "baseline": lambda: metajax.baseline(mlp(None), 5, "all", steps=2),
    "fine_tuned": lambda: metajax.fine_tuned(metajax.protonet(mlp(None))),
    "imaml": lambda: metajax.imaml(mlp(2), optax.sgd(0.001), 2),
    "maml": lambda: metajax.maml(mlp(2)),
    "maml_plus_plus": lambda: metajax.maml_plus_plus(mlp(2), inner_steps=2),
    "mann": lambda: metajax.mann(mlp(None), 2, units=4, rows=4, width=4, heads=1),
    "matching_net": lambda: metajax.matching_net(mlp(None)),
    "meta_sgd": lambda: metajax.meta_sgd(mlp(2)),
    "proto_maml": lambda: metajax.proto_maml(mlp(None)),
    "protonet": lambda: metajax.protonet(mlp(None)),
    "reptile": lambda: metajax.reptile(mlp(2)),
    "siamese": lambda: metajax.siamese(mlp(None)),
    "triplet": lambda: metajax.triplet(mlp(None)),
}


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_takes_any_number_of_classes(name, tmp_path):
    learner, (asked, truth) = LEARNERS[name](), stand_ins.blobs(3, 2, seed=1)
    classifier = Classifier.adapt(*stand_ins.blobs(3, 3), using=(learner, learner.init(KEY)))
    assert [answer.label for answer in classifier.predict(asked)] == list(map(str, truth))
    assert classifier.keeps_inputs == (learner.frozen is None)
    assert_survives_saving_and_export(
        classifier, asked, asked.astype(np.float32), tmp_path, learner
    )


def test_a_classifier_answers_as_its_learner_does(tmp_path):
    x, y = stand_ins.blobs(2, 1)
    learner = metajax.maml(mlp(3), optax.sgd(0.01), 2)
    params = learner.init(KEY)
    logits = learner.predict(params, learner.adapt(params, Examples(x, y, ways=2)), x + 1)
    classifier = Classifier.adapt(x, y, (learner, params))
    assert_close(shares(classifier, x + 1), jax.nn.softmax(logits), 1e-5)
    classifier.save(tmp_path / "own")
    with pytest.raises(MetajaxError, match="pass the same learner"):
        Classifier.load(tmp_path / "own")
    with pytest.raises(MetajaxError, match="is not of this learner"):
        Classifier.load(tmp_path / "own", metajax.maml(mlp(4)))
    with pytest.raises(MetajaxError, match="transductive=False"):
        Classifier.adapt(x, y, (metajax.maml(mlp(3), transductive=True), params))


def test_a_new_head_is_the_nearest_prototype_rule():
    (x, y), model = stand_ins.blobs(5, 2), mlp(2)
    learner, support = metajax.maml(model, inner_steps=0), Examples(x, y, ways=5)
    params = learner.new_head(learner.init(KEY), support)
    features, plain = jax.nn.relu(model.layers[0](x)), metajax.protonet(identity())
    centres = plain.adapt(plain.init(KEY), Examples(features, y, ways=5))
    expected = jax.nn.log_softmax(plain.predict(plain.init(KEY), centres, features))
    assert_close(
        jax.nn.log_softmax(learner.predict(params, learner.adapt(params, support), x)),
        expected,
        1e-4,
    )


def test_files_are_guarded(command, tmp_path, monkeypatch):
    x, y = stand_ins.blobs(2, 2)
    np.savez("support.npz", x=x, y=y)
    adapt = ("adapt", "--support", "support.npz", "--out")
    assert "accuracy 100.0%, on 4" in command(*adapt, "saved")
    whole = (tmp_path / "saved").read_bytes()
    assert "--overwrite" in command(*adapt, "saved", exit_code=1)
    assert "not a classifier" in command(*adapt, "support.npz", "--overwrite", exit_code=1)
    assert "not a program" in command(
        "export", "saved", "--out", "saved", "--overwrite", exit_code=1
    )
    assert (tmp_path / "saved").read_bytes() == whole
    at = zipfile.ZipFile("saved").getinfo("adapted.axes.npy").header_offset + 200
    for contents, message in [
        (whole[:-99], "not a whole"),
        (whole[:at] + b"\1\2" + whole[at + 2 :], "damaged"),
    ]:
        (tmp_path / "broken").write_bytes(contents)
        assert message in command("predict", "broken", "1,2,3,4", exit_code=1)
    with monkeypatch.context() as patch:
        patch.setattr(store, "FORMAT", store.FORMAT + 1)
        command(*adapt, "later")
    assert "Upgrade metajax" in command("predict", "later", "1,2,3,4", exit_code=1)


def test_labels_stay_text_in_every_output(command, tmp_path):
    labels = ["=cmd|' /C calc'!A0", "\x1b[2Jwipe", "../../x", "007", "-1"]
    rows = [(10 * n + offset, label) for n, label in enumerate(labels) for offset in (0, 1)]
    stand_ins.table(tmp_path / "a.csv", ["Size", "Label"], rows)
    assert "\x1b" not in command("adapt", "--support", "a.csv", "--out", "saved")
    assert "\x1b" not in command("predict", "saved", "a.csv")
    lines = [
        json.loads(line) for line in command("predict", "saved", "a.csv", "--json").splitlines()
    ]
    assert [line["label"] for line in lines[::2]] == labels and lines[1]["input"] == "a.csv:3"
    assert list(lines[0]) == ["input", "label", "probability", "probabilities", "familiarity"]
    written = list(csv.DictReader(io.StringIO(command("predict", "saved", "a.csv", "--csv"))))
    assert [row["label"] for row in written[::2]] == [f"'{labels[0]}", r"\x1b[2Jwipe", *labels[2:]]
    assert {path.name for path in tmp_path.iterdir()} == {"a.csv", "saved"}


@pytest.mark.slow
def test_a_transductive_runs_classifier_opens_alone_in_a_new_process(command, tmp_path):
    import shutil

    stand_ins.photos(tmp_path / "many", stand_ins.palette(9), each=2)
    settings = [
        "learner.transductive=true",
        "model.width=4",
        "data.image_size=16",
        "test.episodes=4",
    ]
    settings += ["train.validate_episodes=2", "train.tasks=1", "learner.test_steps=1"]
    options = [part for setting in settings for part in ("--set", setting)]
    command("train", "maml-images", "--data", "many", "--ways", 2, "--steps", 1, *options)
    shutil.rmtree("many")
    command(
        "adapt",
        "runs/maml-images",
        "--support",
        stand_ins.photos(tmp_path / "few"),
        "--out",
        "saved",
    )
    shutil.move("few", "asked")
    shutil.rmtree("runs")
    assert str(tmp_path).encode() not in (tmp_path / "saved").read_bytes()
    finished = python("-m", "metajax", "predict", "saved", "asked/red/0.png", "--json")
    among_others = json.loads(command("predict", "saved", "asked", "--json").splitlines()[6])
    alone = json.loads(finished.stdout)
    assert alone["label"] == "red" and alone["input"] == among_others["input"]
    assert_close(alone["probabilities"], among_others["probabilities"], 1e-4)
