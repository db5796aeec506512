"""The embedded model: any GGUF file, run by llama.cpp in this process."""

from ferrule.providers.local.model import LocalModel

__all__ = ["LocalModel"]
