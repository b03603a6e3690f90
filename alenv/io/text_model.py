"""Embed text with a sentence model from the Hugging Face hub or a directory."""

import hashlib
import json
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from alenv.graph import cache
from alenv.utils.errors import InputError
from alenv.utils.threads import limit_threads

SUGGESTED = "sentence-transformers/all-MiniLM-L6-v2"
_FILE_PATTERNS = ("*.json", "*.txt", "*.model", "*.safetensors")
"""Settings, vocabularies and weights: neither code nor pickles."""
_MEAN_CHUNK_SIZE = 256
"""Each chunk is one entry of the cache, and takes seconds to embed."""
_MAX_THREADS = 8
"""Each holds the activations of a batch."""


class TextModel:
    """Maps texts of shape (text_count,) to unit vectors, with zeros for an empty text."""

    def __init__(self, name: str) -> None:
        if not find_spec("sentence_transformers"):
            raise InputError("A text model needs the text extra: pip install 'alenv[text]'")
        self.name, self._directory = name, _resolve_model_directory(name)
        self._checksum = _compute_checksum(self._directory)
        self._lock, self._loaded = threading.Lock(), None

    def __call__(self, texts: np.ndarray) -> np.ndarray:
        from joblib import cpu_count
        from tqdm import tqdm

        # Texts of similar length share a batch, which then needs little padding.
        distinct = sorted(set(texts) - {""}, key=lambda text: (len(text), text))
        parts, vectors = _split_chunks(distinct), []
        interval = 0.2 if sys.stderr.isatty() else 10  # A log file keeps every redrawing.
        bar = tqdm(
            desc="Embedding", total=len(distinct), unit="text", delay=0.5, mininterval=interval
        )
        # One thread for each chunk gives the same bits on any number of cores.
        with limit_threads(), bar:
            pool = ThreadPoolExecutor(min(cpu_count(), _MAX_THREADS))
            try:
                for chunk_vectors in pool.map(self._embed_chunk, parts):
                    vectors.append(
                        np.array(chunk_vectors)
                    )  # A mapped entry would keep its file open.
                    bar.update(len(chunk_vectors))
            finally:
                pool.shutdown(cancel_futures=True)
        row = {text: number for number, text in enumerate([*distinct, ""])}
        return np.vstack([*vectors, np.zeros_like(vectors[0][:1])])[[row[text] for text in texts]]

    def _embed_chunk(self, texts: list[str]) -> np.ndarray:
        def compute() -> np.ndarray:
            return self._get_model().encode(
                texts, normalize_embeddings=True, show_progress_bar=False
            )

        # The name leaves alenv's code out, so that an upgrade does not cost the hours again.
        return cache.load_or_store(
            cache.compute_digest(["text-model-v1", self._checksum, texts]), compute
        )

    def _get_model(self) -> Any:
        with self._lock:
            if self._loaded is None:
                self._loaded = _load_model(self.name, self._directory)
            return self._loaded


def _split_chunks(texts: list[str]) -> list[list[str]]:
    """Boundaries depend on the content, so a new or edited text changes only one chunk."""
    parts: list[list[str]] = [[]]
    for text in texts:
        parts[-1].append(text)
        if zlib.crc32(text.encode(errors="replace")) % _MEAN_CHUNK_SIZE == 0:
            parts.append([])
    return [chunk for chunk in parts if chunk]


def _resolve_model_directory(name: str) -> Path:
    """The hub is asked only for a model that has not been downloaded yet."""
    if (directory := Path(name).expanduser()).is_dir():
        return directory
    from huggingface_hub import snapshot_download

    patterns: dict[str, Any] = {
        "allow_patterns": [*_FILE_PATTERNS],
        "ignore_patterns": ["onnx/*", "openvino/*"],
    }
    with suppress(OSError, ValueError):
        directory = Path(snapshot_download(name, local_files_only=True, **patterns))
        if _is_snapshot_complete(name, directory):
            return directory
    try:
        directory = Path(snapshot_download(name, **patterns))
    except Exception as error:  # Those of the hub's HTTP client share no narrower class.
        raise InputError(
            f"The text model {name!r} is not a directory, and cannot be downloaded: "
            f"{_summarize_error(error)} "
            f"Pass a directory, or a name such as {SUGGESTED}."
        ) from None
    # Without a connection, the hub's client returns whatever is cached.
    if not _is_snapshot_complete(name, directory):
        raise InputError(
            f"The text model {name!r} is only partly cached, and the rest cannot be downloaded. "
            "Connect to the hub, or pass a directory with the whole model."
        )
    return directory


def _is_snapshot_complete(name: str, directory: Path) -> bool:
    """Without its pooling settings a model would still load, but give other vectors."""
    from huggingface_hub import get_cached_repo_tree
    from huggingface_hub.errors import CachedRepoTreeNotFoundError

    with suppress(CachedRepoTreeNotFoundError):
        return bool(get_cached_repo_tree(name))  # `snapshot_download` has checked this listing.
    listing = directory / "modules.json"
    modules = json.loads(listing.read_bytes()) if listing.exists() else []
    paths = [module["path"] for module in modules if not module["type"].endswith("Normalize")]
    has_settings = paths and all((directory / path / "config.json").exists() for path in paths)
    return bool(has_settings) and any(directory.rglob("*.safetensors"))


def _compute_checksum(directory: Path) -> str:
    """Hash the model's files. Raises `InputError` if some weights exist only as pickles."""
    weights = {path.parent for path in directory.rglob("*.safetensors")}
    if not weights or {path.parent for path in directory.rglob("pytorch_model*.bin")} - weights:
        raise InputError(
            f"The text model in {directory} lacks weights in the safetensors format. Pickled "
            "weights can run code and are not read. Pass another model."
        )
    parts = []
    for path in sorted(path for pattern in _FILE_PATTERNS for path in directory.rglob(pattern)):
        with path.open("rb") as file:
            parts += [
                path.relative_to(directory).parts,
                hashlib.file_digest(file, "sha256").digest(),
            ]
    return cache.compute_digest(parts)


def _load_model(name: str, directory: Path) -> Any:
    from sentence_transformers import SentenceTransformer
    from transformers.utils import logging

    had_progress_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()  # That of the weights would interleave with ours.
    try:
        _validate_no_custom_code(directory)
        model = SentenceTransformer(
            str(directory),
            device="cpu",
            trust_remote_code=False,
            local_files_only=True,
            model_kwargs={"use_safetensors": True, "dtype": "float32"},
        )
        model.encode(["The first call sets up the tokeniser, which threads can then share."])
    except Exception as error:  # A damaged file makes the loaders raise nearly anything.
        raise InputError(
            f"Cannot load the text model {name!r}: {_summarize_error(error)}"
        ) from None
    finally:
        if had_progress_bars:
            logging.enable_progress_bar()
    return model


def _validate_no_custom_code(directory: Path) -> None:
    """Some library versions run code that a local directory names, despite `trust_remote_code`."""
    listing = directory / "modules.json"
    for module in json.loads(listing.read_bytes()) if listing.exists() else ():
        if not module["type"].startswith("sentence_transformers."):
            raise ValueError(f"it would run custom code, {module['type']}")


def _summarize_error(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300].rstrip(".") + "."
