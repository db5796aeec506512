"""Reads a GGUF file's special tokens. The `gguf` package's reader takes seconds over a vocabulary."""

import struct
from pathlib import Path
from typing import Any, BinaryIO

from ferrule.errors import ModelError

# GGUF's value types, and the `struct` code of each one that is a number.
_UINT32, _STRING, _ARRAY, _UINT64 = 4, 8, 9, 10
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_SPECIAL = (2, 3, 4)  # unknown, control and user-defined tokens: llama.cpp looks for these in any text
_MAX_STRING_BYTES = 2**26


def special_tokens(path: Path) -> frozenset[str]:
    """The vocabulary's special tokens. Raises ModelError if the file does not begin as a GGUF file does."""
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ModelError(f"{path} is not a GGUF file")
            _, _, count = struct.unpack("<IQQ", file.read(20))
            fields = {}
            for _ in range(count):
                key = _read_value(file, _STRING)
                kind = _read_value(file, _UINT32)
                fields[key] = _read_value(file, kind)
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}") from None
    except (struct.error, KeyError, RecursionError):
        raise ModelError(f"{path} is damaged or cut short; delete it and fetch it again") from None
    tokens = fields.get("tokenizer.ggml.tokens", ())
    kinds = fields.get("tokenizer.ggml.token_type", ())
    return frozenset(token for token, kind in zip(tokens, kinds, strict=False) if kind in _SPECIAL)


def _read_value(file: BinaryIO, kind: int) -> Any:
    if kind == _STRING:
        size = _read_value(file, _UINT64)
        return file.read(min(size, _MAX_STRING_BYTES)).decode(errors="replace")
    if kind == _ARRAY:
        inner, count = struct.unpack("<IQ", file.read(12))
        return [_read_value(file, inner) for _ in range(count)]
    code = "<" + _NUMBERS[kind]
    return struct.unpack(code, file.read(struct.calcsize(code)))[0]
