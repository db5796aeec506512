"""Reads a GGUF file's special tokens. The `gguf` package's reader takes seconds over a vocabulary."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

from ferrule.errors import ModelError

_NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}  # by GGUF type
_STRING, _ARRAY = 8, 9
_SPECIAL = (2, 3, 4)  # unknown, control and user-defined tokens: llama.cpp looks for these in any text
_LONGEST = 2**26


def special_tokens(path: Path) -> frozenset[str]:
    """Raises ModelError if the file does not begin as a GGUF file does."""
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ModelError(f"{path} is not a GGUF file")
            _, _, count = struct.unpack("<IQQ", file.read(20))
            fields = {_value(file, _STRING): _value(file, _value(file, 4)) for _ in range(count)}
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}") from None
    except (struct.error, KeyError, RecursionError):
        raise ModelError(f"{path} is damaged or cut short; delete it and fetch it again") from None
    tokens, kinds = (fields.get(f"tokenizer.ggml.{key}", ()) for key in ("tokens", "token_type"))
    return frozenset(token for token, kind in zip(tokens, kinds, strict=False) if kind in _SPECIAL)


def _value(file: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        return file.read(min(_value(file, 10), _LONGEST)).decode(errors="replace")
    if kind == _ARRAY:
        inner, count = struct.unpack("<IQ", file.read(12))
        return [_value(file, inner) for _ in range(count)]
    code = "<" + _NUMBERS[kind]
    return struct.unpack(code, file.read(struct.calcsize(code)))[0]
