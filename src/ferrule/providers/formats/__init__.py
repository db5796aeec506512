"""The text formats in which open-weights models call tools, for servers that do not parse them."""

from ferrule.providers.formats.table import FORMATS
from ferrule.providers.formats.text_tools import TextTools

__all__ = ["FORMATS", "TextTools"]
