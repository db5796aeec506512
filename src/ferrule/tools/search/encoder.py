"""An ONNX sentence-embedding model, from a folder or the Hugging Face hub. Needs the `search` extra."""

import json
import re
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from numpy.typing import NDArray
from tokenizers import Tokenizer, Truncation

from ferrule.errors import ModelError
from ferrule.tools.search.words import terms

Vector = NDArray[np.float32]

DEFAULT = "Xenova/all-MiniLM-L6-v2"
_REVISIONS = {DEFAULT: "751bff37182d3f1213fa05d7196b954e230abad9"}
# The default model knows English. To it all texts in other scripts look alike, so it is not shown them.
_OTHER_SCRIPTS = re.compile("[^\0-\u036f\u1e00-\u1eff\u2010-\u20cf]+")
_TOKENIZER = "tokenizer.json"
_POOLING = "1_Pooling/config.json"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_MOST_TOKENS = 256


class Encoder:
    def __init__(self, folder: Path, *, latin_only: bool) -> None:
        self._latin_only = latin_only
        weights, tokenizer, pooling = _weights(folder), folder / _TOKENIZER, folder / _POOLING
        if weights is None:
            raise FileNotFoundError(f"it has none of {', '.join(_WEIGHTS)}")
        files = [each for each in (weights, tokenizer, pooling) if each.is_file()]
        hashes = [sha256(each.read_bytes()).hexdigest() for each in files]
        self.digest = sha256(f"{hashes} {latin_only}".encode()).hexdigest()
        self._by_first_token = pooling in files and json.loads(pooling.read_bytes())["pooling_mode_cls_token"]
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # more would spin between the short runs
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self.width: int = len(self.encode("test"))

    def encode(self, text: str) -> Vector:
        """One text at a time: a quantised model's result would depend on the rest of a batch."""
        if self._latin_only and not terms(text := _OTHER_SCRIPTS.sub(" ", text)):
            return np.zeros(self.width, np.float32)
        text = text.encode(errors="replace").decode()  # the tokenizer refuses a lone surrogate
        encoding = self._tokenizer.encode(text, padding=None, truncation=Truncation(_MOST_TOKENS))
        ids = np.array([encoding.ids], dtype=np.int64)
        known = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        output = self._session.run(None, {name: known[name] for name in self._inputs})[0][0]
        tokens = np.atleast_2d(output).astype(np.float32)  # some models pool for themselves
        return unit(tokens[0] if self._by_first_token else tokens.mean(axis=0))


def unit(vector: Vector) -> Vector:
    return vector / np.float32(np.linalg.norm(vector) or 1)


@cache
def load(source: str) -> Encoder:
    folder = Path(source).expanduser()
    try:
        return Encoder(folder if folder.is_dir() else _from_hub(source), latin_only=source == DEFAULT)
    except Exception as error:  # the three libraries' errors have no other common base
        reason = " ".join(str(error).split())
        fault = "could not be loaded" if folder.is_dir() else "is no folder here, and could not be fetched"
        raise ModelError(f"the embedding model {source} {fault}: {reason}") from error


def _from_hub(repo: str) -> Path:
    """Nothing is asked of the network if the model is here already."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    revision = _REVISIONS.get(repo)
    cached = try_to_load_from_cache(repo, _TOKENIZER, revision=revision)
    if isinstance(cached, str) and _weights(Path(cached).parent):
        return Path(cached).parent
    # Asked once: with no network, a download would go on trying for over twenty seconds.
    get_hf_file_metadata(hf_hub_url(repo, _TOKENIZER, revision=revision))
    folder = Path(hf_hub_download(repo, _TOKENIZER, revision=revision)).parent
    for name in (_POOLING, *_WEIGHTS):  # the weights come last, so that they mark a whole download
        with suppress(EntryNotFoundError):
            hf_hub_download(repo, name, revision=folder.name)
        if _weights(folder):
            break
    return folder


def _weights(folder: Path) -> Path | None:
    return next((folder / name for name in _WEIGHTS if (folder / name).is_file()), None)
