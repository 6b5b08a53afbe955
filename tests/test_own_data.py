"""Files as people have them."""

import io
import json
import shutil
import struct
import unicodedata
import zlib

import hypothesis
import jax
import numpy as np
import optax
import pytest
import stand_ins
from flax import nnx
from helpers import assert_identical
from hypothesis import strategies as st
from PIL import Image
from tiny_encoders import TEXT, TOPICS

import metajax
from metajax import MetajaxError, data, pretrained
from metajax.data import Headings, intents, own, streaming, tables
from metajax.data.images import Framing
from metajax.data.intent_sources import READERS, named_layout
from metajax.data.preprocessing import prepared

KEY = jax.random.key(0)
ROWS = [("hello, you", "NA"), ('say "hi"', "007"), ("two\nlines", "None"), ("é;è", "1.0")]
CLEAN = 'text,label\n"hello, you",NA\n"say ""hi""",007\n"two\nlines",None\né;è,1.0\n'


def read(path, kind="text", answer="label", **headings):
    return own.read_labelled(path, kind, Headings(**headings), answer)


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("a.csv", CLEAN),
        ("a.CSV", "\ufeff" + CLEAN.replace("A\n", "A\r\n").replace("text,label", " Text , LABEL")),
        ("a.csv", "My examples, 2024\n\n" + CLEAN + ",\n\n"),
        (
            "a.csv",
            'id;intent;text\n1;NA;hello, you\n2;007;say "hi"\n3;None;"two\nlines"\n4;1.0;"é;è"',
        ),
        ("a.tsv", 'text\tclass\nhello, you\tNA\nsay "hi"\t007\n"two\nlines"\tNone\né;è\t1.0\n'),
        (
            "a.jsonl",
            "\n\n".join(json.dumps({"Text": t, "label": c}) for t, c in ROWS).replace(
                '"1.0"', "1.0"
            ),
        ),
    ],
)
def test_tables_as_people_save_them(name, contents, tmp_path):
    (tmp_path / name).write_bytes(contents.encode())
    assert own.kind_in(tmp_path / name, Headings()) == "text"
    assert list(zip(*read(tmp_path / name)[:2], strict=True)) == ROWS


@pytest.mark.parametrize(
    ("kind", "contents", "message"),
    [
        (
            "text",
            b"text,topic\nhi,a\n",
            "no column headed 'label'.*has 'text', 'topic'.*--label-column",
        ),
        ("text", b"text,label\nhi, you,a\n", "Line 2 .* 3 cells under 2 headings"),
        ("text", b'text,label\n"hi,a\nyou,b\n', "Line 2 .* not a well-formed row"),
        ("text", b"text,label\nhi,a\nyou,\n", "Line 3 .* has no label"),
        ("text", b"text,class,intent\nhi,a,b\n", "two columns that could be the label"),
        ("text", "text,label\né,a\n".encode("cp1252"), "not UTF-8"),
        ("text", b"text,label\n", "no rows"),
        ("text", b"", "no column headed 'text'"),
        ("numbers", b"size,label\n1,a\nnan,b\n", "Line 3 .* 'nan' under 'size'"),
        ("numbers", b"size;label\n1,234;a\n", "thousands or decimals"),
        ("numbers", b"size,size,label\n1,2,a\n", "two columns headed 'size'"),
        ("numbers", b"label,size\na,1\nb,2\nTotal,3\n", "Line 4 .* row of totals"),
        ("images", b"text,label\nhi,a\n", "takes images, but .* holds text"),
    ],
)
def test_faults_in_tables_are_named(kind, contents, message, tmp_path):
    (tmp_path / "a.csv").write_bytes(contents)
    with pytest.raises(MetajaxError, match=message):
        read(tmp_path / "a.csv", kind)


def test_numbers_with_decimal_commas_and_chosen_columns(tmp_path):
    (tmp_path / "a.csv").write_text(";Site;Dose;Name;Yield\n0;x;1,5;p;-2\n1;y;2e3;q;0,25\n")
    found = read(
        tmp_path / "a.csv", "numbers", "target", task="site", target="yield", features=["dose"]
    )
    assert (found.inputs.tolist(), *found[1:]) == ([(1.5,), (2000,)], [-2, 0.25], ["x", "y"])


@hypothesis.given(st.text("'=+-@1a. ", min_size=1).map(str.strip).filter(bool))
def test_written_cells_are_never_formulas_and_read_back_whole(tmp_path_factory, cell):
    path = stand_ins.table(
        tmp_path_factory.mktemp("t") / "a.csv", ["text"], [[tables.as_text(cell)]]
    )
    assert tables.as_text(cell)[0] not in "=+-@" or float(cell) is not None
    assert next(tables.read_rows(path, {"text": ["text"]})).cells["text"] == cell


def test_images_as_people_have_them(tmp_path):
    """Every file shows the same picture: black above white."""
    grey = np.repeat([0, 255], 20).astype(np.uint8)[:, None].repeat(40, 1)
    image, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6
    clear = Image.fromarray(np.stack([0 * grey] * 3 + [255 - grey], -1))
    kinds = {
        "grey.BMP": image.resize((80, 80), Image.Resampling.NEAREST),
        "palette.gif": image.convert("P"),
        "alpha.png": clear,
        "cmyk.JPG": image.convert("CMYK"),
        "deep/er/16-bit.tif": Image.fromarray(np.where(grey, 65535, 900).astype(np.uint16)),
        "wide.webp": image.resize((120, 40)),
    }
    root = tmp_path / "top" / "photos"
    folder = root / unicodedata.normalize("NFD", "café")
    for name, each in kinds.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        each.save(folder / name)
    (root / "007").mkdir()
    image.rotate(90).save(root / "007/turned.jpeg", exif=exif)
    for stray in (".DS_Store", "007/._turned.jpeg", "007/Thumbs.db", "notes.txt"):
        (root / stray).write_text("stray")
    archives = [shutil.make_archive(tmp_path / "a", kind, root.parent) for kind in ("zip", "gztar")]
    for place in (root, *map(own.existing, archives)):
        files, labels, _ = read(place, "images")
        pixels = prepared(Framing(20), files)
        assert labels == ["007"] + ["café"] * 6
        assert pixels[:, :7].max() < 12 and pixels[:, 13:].min() > 243


def test_faults_in_image_folders_are_named(tmp_path):
    with pytest.raises(MetajaxError, match="holds no images"):
        read(tmp_path, "images")
    stand_ins.photos(tmp_path)
    whole = (tmp_path / "red/1.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 12_000, 12_000) + whole[24:29]
    huge = whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]
    for contents, message in [
        (whole[:200], "not a readable image"),
        (huge, "has over 120 million"),
    ]:
        (tmp_path / "red/1.png").write_bytes(contents)
        with pytest.raises(MetajaxError, match=f"red/1.png (is )?{message}"):
            prepared(Framing(8), read(tmp_path, "images").inputs)
    (tmp_path / "raw").mkdir()
    with pytest.raises(MetajaxError, match="raw holds no images"):
        read(tmp_path, "images")
    (tmp_path / "loose.png").write_bytes(whole)
    with pytest.raises(MetajaxError, match=r"loose\.png is in no class's folder"):
        read(tmp_path, "images")


def test_a_drawing_is_framed_as_omniglot_was(tmp_path):
    omniglot = data.load("omniglot", stand_ins.omniglot(tmp_path))
    page = np.ones((105, 105), bool)
    page[:50, :50] = False
    framed = omniglot.preprocess(Image.open(io.BytesIO(stand_ins.encoded(page))))
    np.testing.assert_array_equal(framed, omniglot.classes["train"].x[0])


def test_arrays_of_objects_are_not_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros((2, 3)), y=np.array(["a", None]))
    with pytest.raises(MetajaxError, match="Python objects"):
        read(tmp_path / "a.npz", "numbers")


def test_uneven_folders_split_by_class_and_notice_changes(tmp_path):
    folder = stand_ins.photos(tmp_path / "photos", stand_ins.palette(15))
    dataset = data.load("own", folder, 8)
    names = [set(part.names) for part in dataset.classes.values()]
    assert list(map(len, names)) == [5, 5, 5] and len(set.union(*names)) == 15
    (folder / dataset.classes["train"].names[0] / "0.png").unlink()
    again = data.load("own", folder, 8)
    assert again.classes["train"].counts.tolist() == [2, 3, 3, 3, 3]
    assert len(again.sampler("train", 2, 2, 1).counts) == 4


def test_tasks_of_a_table_never_mix(tmp_path):
    rows = [(task, label, task, label) for task in range(9) for label in range(3) for _ in range(2)]
    dataset = data.load(
        "own", stand_ins.table(tmp_path / "a.csv", ["task", "label", "a", "b"], rows)
    )
    episode = data.sample(dataset.sampler("train", 3), KEY)
    assert len(np.unique(episode.support.x[:, 0])) == 1 < len(np.unique(episode.support.x[:, 1]))
    assert_identical(episode.support.x, episode.query.x)
    tasks = [set(part.families) for part in dataset.classes.values()]
    assert sum(map(len, tasks)) == len(set.union(*tasks)) == 9


@pytest.mark.parametrize("is_stream", [False, True])
def test_streaming_from_disk_changes_no_result(is_stream, tmp_path, monkeypatch):
    x, y = stand_ins.blobs(8, 6)
    np.save(tmp_path / "x.npy", x[::-1].astype(np.float32))
    monkeypatch.setattr(streaming, "BYTES_A_WINDOW", 7 * 6 * 16)
    encoder = metajax.models.MLP(4, [8], None, rngs=nnx.Rngs(0))
    learner = metajax.mann(encoder, 3, "none", units=4) if is_stream else metajax.protonet(encoder)

    def sampler(mode):
        classes = data.Classes.from_labels(np.load(tmp_path / "x.npy", mmap_mode=mode), y[::-1])
        assert isinstance(classes.x, data.OnDisk) == bool(mode)
        drawn = data.class_sampler(classes, 3, 1)
        return data.shuffled(drawn) if is_stream else drawn

    assert_identical(data.sample(sampler("r"), KEY), data.sample(sampler(None), KEY))
    if not is_stream:
        settings = {"tasks": 2, "validate_every": 5, "validate_episodes": 40}

        def trained(mode, steps, **more):
            drawn = sampler(mode)
            return metajax.fit(
                learner, drawn, optax.sgd(0.01), steps, validate=drawn, **settings, **more
            )

        trained("r", 10, directory=tmp_path)
        resumed, in_memory = trained("r", 20, directory=tmp_path), trained(None, 20)
        assert_identical(resumed.last_params, in_memory.last_params)
        assert resumed.history[-1]["validation_loss"] == pytest.approx(
            in_memory.history[-1]["validation_loss"], rel=1e-4
        )


def annotated(path, domains, each=6):
    rows = [
        (
            domain,
            topic,
            " ".join(f"{word}|Other" for word in [*text.split(), "abcdefghijkl"[n % 12]]),
        )
        for domain in domains
        for n, (text, topic) in enumerate(stand_ins.utterances(TOPICS[:3], each))
    ]
    return stand_ins.table(path, None, rows)


@pytest.mark.parametrize("disjoint", [False, True])
def test_prepare_loses_nothing_and_stays_in_its_folder(disjoint, command, tmp_path):
    domains = ["../../up", "/root", "=1+1", "CON", "a b", "A/B", ".."]
    source = annotated(tmp_path / "all.tsv", domains)
    command("prepare", source, "--out", "deep/out", *["--disjoint"] * disjoint)
    written = [
        path.relative_to(tmp_path / "deep/out")
        for path in tmp_path.rglob("*.tsv")
        if path != source
    ]
    assert all(path.match("meta/*.tsv") or path.match("tasks/[!.]*/t*.tsv") for path in written)
    assert not any("\n=" in (tmp_path / "deep/out" / path).read_text() for path in written)
    layout = intents.read_layout(tmp_path / "deep/out")
    tested = [row for task in layout.tasks.values() for part in task for row in part]
    assert len(layout.train + layout.valid + tested) == 7 * 18 and "|" not in str(layout)
    trained, validated = ({row.domain for row in part} for part in layout[:2])
    if disjoint:
        assert (len(trained), len(validated - trained), len(layout.tasks)) == (5, 1, 1)
    else:
        assert trained == validated == set(domains) and len(layout.tasks) == 7
    assert "holds other files" in command("prepare", source, "--out", "deep/out", exit_code=1)


def test_a_task_takes_examples_that_the_user_wrote(command, encoders, tmp_path):
    command("prepare", annotated(tmp_path / "all.tsv", "abc"), "--out", "out", "--disjoint")
    (file,) = tmp_path.glob("out/tasks/*/train.tsv")
    preprocess = pretrained.load(encoders / TEXT).preprocess
    written = [("alarm", "alarm"), ("my alarm", "alarm"), ("bill", "bill"), ("card", "card")]
    stand_ins.table(file, ["Text", "Intent"], written)
    (sampler,) = data.load("own", "out", preprocess=preprocess).task_samplers(5, 2).values()
    support, query = data.sample(sampler, KEY)
    assert support.y[support.mask].tolist() == [0, 0, 1, 2] and query.mask.all()
    assert sorted(support.x[support.mask, :4].tolist()) == sorted(
        preprocess([t for t, _ in written]).tolist()
    )
    stand_ins.table(file, ["Text", "Intent"], written[:3])
    with pytest.raises(MetajaxError, match="tests the intent 'card'"):
        data.load("own", "out", preprocess=preprocess)


@pytest.mark.parametrize(
    ("name", "sizes", "classes"),
    [
        ("clinc150", (15_000, 4_500), [90, 30, 30]),
        ("banking77", (10_003, 3_080), [25, 25, 27]),
        ("snips", (13_784, 700), [3, 2, 2]),
    ],
)
def test_the_named_sets_of_intents(name, sizes, classes, real_data):
    parts, layout = READERS[name](real_data), named_layout(name, real_data)
    assert (len(parts["train"]), len(parts["test"])) == sizes
    tested = [row for task in layout.tasks.values() for row in task.test]
    found = [{row.intent for row in rows} for rows in (layout.train, layout.valid, tested)]
    assert list(map(len, found)) == classes and len(set.union(*found)) == sum(classes)
