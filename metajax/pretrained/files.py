"""A pretrained model's files, from a folder or from the Hugging Face hub."""

import json
from pathlib import Path
from typing import Any

from metajax.errors import MetajaxError, optional_module


class ModelFiles:
    """The files of the folder `name`, or else of the hub's model of that name."""

    def __init__(self, name: str) -> None:
        self.name, self._folder = name, Path(name).expanduser()

    def find(self, file: str) -> Path | None:
        """A local copy of `file`, if the model has one."""
        if self._folder.is_dir():
            return self._folder / file if (self._folder / file).is_file() else None
        hub, errors = optional_module("huggingface_hub"), optional_module("huggingface_hub.errors")
        # The cache also remembers what a model lacks, so a second load asks the hub nothing.
        try:
            cached = hub.try_to_load_from_cache(self.name, file)
            if cached is not None:
                return Path(cached) if isinstance(cached, str) else None
            return Path(hub.hf_hub_download(self.name, file))
        except errors.LocalEntryNotFoundError as error:
            # A mirror of the hub may answer with a bare 404.
            if getattr(getattr(error.__cause__, "response", None), "status_code", 0) in (403, 404):
                return None
            raise MetajaxError(
                f"Could not reach the Hugging Face hub for {self.name}. Check the connection, or "
                "download the model elsewhere and pass its folder."
            ) from error
        except (
            errors.EntryNotFoundError,
            errors.RepositoryNotFoundError,
            errors.HFValidationError,
        ):
            return None
        except errors.HfHubHTTPError as error:
            raise MetajaxError(f"The hub refused {file} of {self.name}: {error}") from error

    def require(self, file: str) -> Path:
        path = self.find(file)
        if path is None and file == "config.json" and not self._folder.is_dir():
            raise MetajaxError(
                f"{self.name} is neither a folder nor a model that the Hugging Face hub will give. "
                "Check its spelling; a private or gated model needs HF_TOKEN."
            )
        if path is None:
            raise MetajaxError(f"{self.name} has no {file}. Choose a model that has one.")
        return path

    def settings(self, file: str, *, required: bool = True) -> Any:
        """The contents of a JSON file, or None if it is absent and not `required`."""
        path = self.require(file) if required else self.find(file)
        try:
            return path and json.loads(path.read_bytes())
        except ValueError as error:
            raise MetajaxError(f"{path} is damaged ({error}). Get a new copy.") from error

    def unsupported(self, what: str) -> MetajaxError:
        return MetajaxError(
            f"{self.name} uses {what}, which metajax cannot run. Choose a BERT, DistilBERT, "
            "RoBERTa, XLM-RoBERTa or MPNet for text, or a DINOv2 or timm ResNet for images."
        )
