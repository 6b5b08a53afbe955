"""The named sets of intents: CLINC150, BANKING77 and SNIPS."""

import json
import zipfile
from pathlib import Path, PurePosixPath

from metajax.data import intents, splits, tables
from metajax.data.download import RemoteFile, fetch
from metajax.data.intents import Layout, Utterance
from metajax.data.sources import reading

Parts = dict[str, list[Utterance]]

_CLINC = "https://raw.githubusercontent.com/clinc/oos-eval/master/data"
_POLYAI = "https://raw.githubusercontent.com/PolyAI-LDN/task-specific-datasets/master/banking_data"
_CLINC_TEXTS = RemoteFile(
    "clinc150/data_full.json",
    f"{_CLINC}/data_full.json",
    "36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0",
)
_CLINC_DOMAINS = RemoteFile(
    "clinc150/domains.json",
    f"{_CLINC}/domains.json",
    "b947b579d3b8e74b06f93b01083d8efaff2888b43a3e362533bd88a6e1211b3a",
)
_BANKING_SUMS = {
    "train": "b06e26ac675513959a63135f11b94ea7786ed02da65db93a5650d8838cbc664b",
    "test": "d12d6e3bc4c3103966ae786dc435913c0c563dfa328f5a3646d0e62cfeeb474d",
}
# GitHub builds this archive on demand, so it has no lasting checksum.
_SNIPS = RemoteFile(
    "snips/snips-2017-06-custom-intent-engines.zip",
    "https://github.com/sonos/nlu-benchmark/archive/refs/heads/master.zip",
)
# The intents for validation and for test, in the sets that have no domains to hold out.
_HELD_OUT = {"banking77": (25, 27), "snips": (2, 2)}


def _clinc150(path: Path | None) -> Parts:
    texts, domains = fetch(_CLINC_TEXTS, path), fetch(_CLINC_DOMAINS, path)
    with reading(domains):
        members = json.loads(domains.read_bytes()).items()
        domain_of = {intent: domain for domain, names in members for intent in names} | {"oos": ""}
    with reading(texts):
        return {
            part: [Utterance(domain_of[intent], intent, text) for text, intent in rows]
            for part, rows in json.loads(texts.read_bytes()).items()
        }


def _banking77(path: Path | None) -> Parts:
    def read(part: str, checksum: str) -> list[Utterance]:
        file = fetch(RemoteFile(f"banking77/{part}.csv", f"{_POLYAI}/{part}.csv", checksum), path)
        rows = tables.read_rows(file, {"text": ["text"], "label": ["category"]})
        return [Utterance("banking", row.cells["label"], row.cells["text"]) for row in rows]

    return {part: read(part, checksum) for part, checksum in _BANKING_SUMS.items()}


def _snips(path: Path | None) -> Parts:
    file, parts = fetch(_SNIPS, path), {}
    with reading(file), zipfile.ZipFile(file) as archive:
        for part, pattern in {"train": "train_*_full.json", "test": "validate_*.json"}.items():
            wanted = f"2017-06-custom-intent-engines/*/{pattern}"
            names = sorted(n for n in archive.namelist() if PurePosixPath(n).match(wanted))
            if not names:
                raise KeyError(wanted)
            # One file spells an emoji as two surrogates, which is not valid UTF-8.
            documents = (json.loads(archive.read(name).decode(errors="replace")) for name in names)
            parts[part] = [
                Utterance("snips", intent, "".join(span["text"] for span in row["data"]).strip())
                for document in documents
                for intent, rows in document.items()
                for row in rows
            ]
    return parts


READERS = {"clinc150": _clinc150, "banking77": _banking77, "snips": _snips}


def named_layout(name: str, path: Path | None) -> Layout:
    """All the set's utterances, split by domain if it has several, and otherwise by intent."""
    parts = READERS[name](path).values()
    rows = list(dict.fromkeys(row for part in parts for row in part if row.domain))
    if name not in _HELD_OUT:
        return intents.split(rows, disjoint=True)
    names = sorted({row.intent for row in rows})
    return intents.split_by_intent(rows, splits.at_random(names, *_HELD_OUT[name]))
