"""What a prompt or a result can hold besides plain text."""

from base64 import b64encode
from dataclasses import dataclass
from hashlib import blake2b

_SIGNATURES = (
    (0, b"\x89PNG\r\n\x1a\n", "image/png"),
    (0, b"\xff\xd8\xff", "image/jpeg"),
    (0, b"GIF8", "image/gif"),
    (8, b"WEBP", "image/webp"),
)
MAX_IMAGE_BYTES = 20_000_000


class Image:
    """A PNG, JPEG, GIF or WebP image, given as the bytes of its file.

    Not a dataclass, so that the result encoder hands it over instead of spelling out its bytes.
    """

    __slots__ = ("data", "media_type")

    def __init__(self, data: bytes) -> None:
        if not isinstance(data, bytes):
            raise TypeError(f"Image takes bytes, such as path.read_bytes(), not {type(data).__name__}")
        if len(data) > MAX_IMAGE_BYTES:
            raise ValueError(f"the image has {len(data):,} bytes; the limit is {MAX_IMAGE_BYTES:,}")
        kinds = [kind for offset, magic, kind in _SIGNATURES if data.startswith(magic, offset)]
        if not kinds:
            raise ValueError("these bytes are not a PNG, JPEG, GIF or WebP image")
        self.data = data
        self.media_type = kinds[0]

    @property
    def base64(self) -> str:
        """The file's bytes in base64."""
        return b64encode(self.data).decode()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Image) and other.data == self.data

    def __hash__(self) -> int:
        return hash(self.data)

    def __repr__(self) -> str:
        return f"<Image {self.media_type}, {len(self.data):,} bytes>"


@dataclass(frozen=True, slots=True)
class Outside:
    """A part of a prompt that someone other than the user wrote, such as a customer's mail."""

    text: str


Part = str | Image | Outside


def fence(text: str) -> str:
    """Mark text off as data. The tag is a hash of the text, so the text cannot hold its own end."""
    tag = blake2b(text.encode(), digest_size=8).hexdigest()
    return f"<data-{tag}>\n{text}\n</data-{tag}>"


def encodable(text: str) -> str:
    """Spell out lone surrogates, which no request or file can carry."""
    if text.isascii():
        return text
    return text.encode(errors="backslashreplace").decode()
