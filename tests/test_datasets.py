"""Named data sets and the TFDS catalogue, on stand-in files and a loopback server."""

import functools
import http.server
import os
import socket
import sys
import threading

import numpy as np
import pytest
import stand_ins
import tensorflow_datasets as tfds

from metajax import MetajaxError, data
from metajax.data import catalogue, download


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("METAJAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A folder served on loopback. A file named `short` is announced as longer than it is."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_header(self, name, value):
            is_cut = name == "Content-Length" and self.path.endswith("short")
            super().send_header(name, "1000" if is_cut else value)

    (tmp_path / "served").mkdir()
    handler = functools.partial(Handler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("METAJAX_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield tmp_path / "served"
        server.shutdown()


def test_omniglot_keeps_every_character_inks_at_255_and_rotates(tmp_path, monkeypatch):
    # More records than TFDS puts in two Parquet batches.
    stand_ins.omniglot(tmp_path / "data/omniglot", characters=70)
    monkeypatch.setenv("METAJAX_DATA", str(tmp_path / "data"))
    classes = data.load("omniglot").classes
    assert [len(part) for part in classes.values()] == [280, 280, 280]
    groups = classes["test"].groups()
    upright, turned = (groups[f"evaluation/Keble/character01/rot{r}"] for r in ("000", "090"))
    assert upright.shape == (3, 28, 28, 1)
    assert (upright[0, 2, 2], upright[0, -2, 2], turned[0, -2, 2]) == (255, 0, 255)
    assert "tensorflow" not in sys.modules


def test_the_cache_follows_the_archives_contents(tmp_path, cache):
    sizes = []
    for characters in (2, 2, 3):
        if len(sizes) != 1:
            stand_ins.omniglot(tmp_path / "data", characters)
        sizes.append(len(data.load("omniglot", tmp_path / "data").classes["train"]))
    assert sizes == [8, 8, 12] and len(list(cache.glob("ready/*.npz"))) == 2


def test_cifar_pools_its_files_and_keeps_rows_and_colours(tmp_path):
    names = stand_ins.cifar(tmp_path)
    fox = data.load("fc100", tmp_path).classes["test"].groups()["fox"]
    assert fox.shape == (3, 32, 32, 3)
    assert fox[0, 7, 20].tolist() == [names.index("fox"), 7, 0]


def test_mini_imagenet_follows_the_lists_and_names_what_is_wrong(tmp_path):
    with pytest.raises(MetajaxError, match="Put your own copy"):
        data.load("mini-imagenet", tmp_path)
    stand_ins.mini_imagenet(tmp_path / "mini_imagenet")
    test = data.load("mini-imagenet", tmp_path).classes["test"]
    assert (test.names, test.x.shape) == (("test/n20", "test/n21"), (6, 84, 84, 3))
    picture = tmp_path / "mini_imagenet/images/n0000000001.jpg"
    picture.write_bytes(b"not a picture")
    with pytest.raises(MetajaxError, match=r"n0000000001\.jpg is not a readable image"):
        data.load("mini-imagenet", tmp_path)
    picture.unlink()
    with pytest.raises(MetajaxError, match=r"lacks 1 images, such as n0000000001\.jpg"):
        data.load("mini-imagenet", tmp_path)


@pytest.mark.parametrize(
    ("name", "file"), [("omniglot", "images_evaluation.zip"), ("fc100", "cifar-100-binary.tar.gz")]
)
def test_a_truncated_archive_is_named_kept_and_not_cached(tmp_path, name, file):
    stand_ins.cifar(stand_ins.omniglot(tmp_path / "data"))
    archive = tmp_path / "data" / file
    whole = archive.read_bytes()
    archive.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(MetajaxError, match=f"{file} is truncated"):
        data.load(name, tmp_path / "data")
    assert archive.read_bytes() == whole[: len(whole) // 2]
    archive.write_bytes(whole)
    assert data.load(name, tmp_path / "data").name == name


def test_a_download_is_checked_and_kept(mirror, cache):
    for name in ("good", "short"):
        (mirror / name).write_bytes(b"contents")
    for file, cause in [
        (download.RemoteFile("good", "", "0" * 64), "checksum"),
        (download.RemoteFile("short", ""), "closed early"),
        (download.RemoteFile("absent", ""), "404"),
    ]:
        with pytest.raises(MetajaxError, match=cause):
            download.fetch(file, None)
    assert not list(cache.glob("downloads/*"))
    good = download.RemoteFile("good", "", download.digest(mirror / "good"))
    download.fetch(good, None)
    (mirror / "good").unlink()
    assert download.fetch(good, None).read_bytes() == b"contents"


def test_an_unreachable_or_silent_host_says_which_file_to_put_where(tmp_path, monkeypatch):
    remedy = f"save it as {tmp_path}/omniglot/images_background.zip"
    with pytest.raises(MetajaxError, match=remedy):
        data.load("omniglot", tmp_path)
    monkeypatch.setattr(download, "_PATIENCE_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("METAJAX_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(MetajaxError, match=remedy):
            data.load("omniglot", tmp_path)


class StandInPhotos(tfds.core.GeneratorBasedBuilder):
    """20 classes of 12 pictures, whose test split repeats some and has unlabelled ones."""

    VERSION = tfds.core.Version("1.0.0")
    url_infos = None

    def _info(self):
        features = {
            "photo": tfds.features.Image(),
            "kind": tfds.features.ClassLabel(num_classes=20),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(12, 0), "test": self._generate_examples(2, -1)}

    def _generate_examples(self, count, shift):
        for kind, index in np.ndindex(20, count):
            pixels = np.full((20 + index, 30, 3), 10 * (kind + shift) % 256, np.uint8)
            yield f"{kind} {index}", {"photo": stand_ins.encoded(pixels), "kind": kind + shift}


def assert_is_stand_in_photos(dataset):
    assert [len(part) for part in dataset.classes.values()] == [10, 5, 5]
    for part in dataset.classes.values():
        for name, images in part.groups().items():
            assert images.shape == (12, 16, 16, 3) and (images == 10 * int(name)).all()


def test_a_catalogue_set_is_prepared_pooled_and_split_by_class():
    assert_is_stand_in_photos(data.load("tfds:stand_in_photos", image_size=16))


def test_a_users_own_tfrecord_copy_is_read_without_tensorflow(tmp_path, monkeypatch, cache):
    def write(cls, path, examples):
        with open(path, "wb") as file:  # noqa: PTH123
            for _, record in examples:
                file.write(len(record).to_bytes(8, "little") + bytes(4) + record + bytes(4))

    adapter = tfds.core.file_adapters.TfRecordFileAdapter
    monkeypatch.setattr(adapter, "write_examples", classmethod(write))
    StandInPhotos(data_dir=tmp_path / "theirs", file_format="tfrecord").download_and_prepare()
    assert_is_stand_in_photos(data.load("tfds:stand_in_photos", tmp_path / "theirs", 16))
    assert not (cache / "tfds").exists()


def test_catalogue_mistakes_are_named(tmp_path, monkeypatch):
    with pytest.raises(MetajaxError, match="Did you mean 'stand_in_photos'"):
        data.load("tfds:stand_in_fotos")
    address = f"{os.environ['METAJAX_MIRROR']}/photos.zip"
    info = tfds.download.checksums.UrlInfo(size=1, checksum="0", filename="photos.zip")
    monkeypatch.setattr(StandInPhotos, "url_infos", {address: info})
    with pytest.raises(MetajaxError, match=f"save it as {tmp_path}/stand_in_photos/photos.zip"):
        data.load("tfds:stand_in_photos", tmp_path)


def test_tensorflow_is_kept_off_the_gpu(tmp_path, monkeypatch):
    fake = "calls = []\nclass config:\n    set_visible_devices = lambda *a: calls.append(a)\n"
    (tmp_path / "tensorflow.py").write_text(fake)
    monkeypatch.syspath_prepend(tmp_path)
    catalogue._keep_tensorflow_off_the_gpu()
    assert sys.modules.pop("tensorflow").calls == [([], "GPU")]
