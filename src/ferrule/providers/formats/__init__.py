"""The text formats in which open-weights models call tools, for servers that do not parse them."""

from ferrule.providers.formats.model import TextTools
from ferrule.providers.formats.table import FORMATS

__all__ = ["FORMATS", "TextTools"]
