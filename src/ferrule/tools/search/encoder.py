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
from ferrule.tools.search.terms import terms

Vector = NDArray[np.float32]

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_REVISIONS = {DEFAULT_MODEL: "751bff37182d3f1213fa05d7196b954e230abad9"}
# The default model knows English. To it all texts in other scripts look alike, so it is not shown them.
_OTHER_SCRIPTS = re.compile("[^\0-\u036f\u1e00-\u1eff\u2010-\u20cf]+")
_TOKENIZER_FILE = "tokenizer.json"
_POOLING_FILE = "1_Pooling/config.json"
_WEIGHT_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_MAX_TOKENS = 256


class Encoder:
    """Turns text into a vector of length 1.

    Args:
        folder: The model's files.
        latin_only: Hide text in other scripts from the model.

    Attributes:
        width: How many numbers a vector has.
        digest: A hash of all that decides the vectors, to name a cache by.
    """

    def __init__(self, folder: Path, *, latin_only: bool) -> None:
        self._latin_only = latin_only
        weights = _find_weights(folder)
        if weights is None:
            raise FileNotFoundError(f"it has none of {', '.join(_WEIGHT_FILES)}")
        tokenizer = folder / _TOKENIZER_FILE
        pooling = folder / _POOLING_FILE

        files = [each for each in (weights, tokenizer, pooling) if each.is_file()]
        hashes = [sha256(each.read_bytes()).hexdigest() for each in files]
        self.digest = sha256(f"{hashes} {latin_only}".encode()).hexdigest()

        self._pools_by_first_token = False
        if pooling.is_file():
            self._pools_by_first_token = json.loads(pooling.read_bytes())["pooling_mode_cls_token"]
        self._tokenizer = Tokenizer.from_file(tokenizer).compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # more would spin between the short runs
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
        self._input_names = [each.name for each in self._session.get_inputs()]
        self.width: int = len(self.encode("test"))

    def encode(self, text: str) -> Vector:
        """The text's vector, which is all zeros if the model can read none of it.

        It takes one text at a time, since a quantised model's result would depend on the rest of a batch.
        """
        if self._latin_only:
            text = _OTHER_SCRIPTS.sub(" ", text)
            if not terms(text):
                return np.zeros(self.width, np.float32)
        token_vectors = self._token_vectors(text)
        if self._pools_by_first_token:
            return unit_vector(token_vectors[0])
        return unit_vector(token_vectors.mean(axis=0))

    def _token_vectors(self, text: str) -> NDArray[np.float32]:
        """One row for each token, or a single row from a model that pools for itself."""
        text = text.encode(errors="replace").decode()  # the tokenizer refuses a lone surrogate
        encoding = self._tokenizer.encode(text, padding=None, truncation=Truncation(_MAX_TOKENS))
        ids = np.array([encoding.ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        outputs = self._session.run(None, {name: inputs[name] for name in self._input_names})
        batch = outputs[0]
        return np.atleast_2d(batch[0]).astype(np.float32)


def unit_vector(vector: Vector) -> Vector:
    """The vector scaled to length 1. A vector of zeros stays as it is."""
    length = np.float32(np.linalg.norm(vector))
    if length == 0:
        return vector
    return vector / length


@cache
def load_encoder(source: str) -> Encoder:
    """The model in this folder or of this name on the hub, loaded once for the process.

    Raises ModelError if it cannot be fetched or loaded.
    """
    folder = Path(source).expanduser()
    is_local = folder.is_dir()
    try:
        if not is_local:
            folder = _download(source)
        return Encoder(folder, latin_only=source == DEFAULT_MODEL)
    except Exception as error:  # the three libraries' errors have no other common base
        reason = " ".join(str(error).split())
        fault = "could not be loaded" if is_local else "is no folder here, and could not be fetched"
        raise ModelError(f"the embedding model {source} {fault}: {reason}") from error


def _download(repo: str) -> Path:
    """The folder of a model from the hub. Nothing is asked of the network if the model is here already."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError

    revision = _REVISIONS.get(repo)
    cached = try_to_load_from_cache(repo, _TOKENIZER_FILE, revision=revision)
    if isinstance(cached, str) and _find_weights(Path(cached).parent):
        return Path(cached).parent
    # Asked once: with no network, a download would go on trying for over twenty seconds.
    get_hf_file_metadata(hf_hub_url(repo, _TOKENIZER_FILE, revision=revision))
    folder = Path(hf_hub_download(repo, _TOKENIZER_FILE, revision=revision)).parent
    for name in (_POOLING_FILE, *_WEIGHT_FILES):  # the weights come last, so that they mark a whole download
        with suppress(EntryNotFoundError):
            hf_hub_download(repo, name, revision=folder.name)
        if _find_weights(folder):
            break
    return folder


def _find_weights(folder: Path) -> Path | None:
    for name in _WEIGHT_FILES:
        if (folder / name).is_file():
            return folder / name
    return None
