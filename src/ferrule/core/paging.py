"""Shows a part of a long result or prompt, with the way to the rest: the built-in tool `read_result`."""

from ferrule.core.content import Image, Outside, Part, fence
from ferrule.core.records import Prompt
from ferrule.core.tokens import IMAGE_CHARS

_READ_ON = 'call read_result with call_id="{call_id}" and offset={offset}'
_FRAME_CHARS = 50  # what a part takes besides its text
_SHORTEST_EXCERPT = 100


def page(whole: str, call_id: str, offset: int, most: int) -> str:
    """About `most` characters at most: the text from `offset` on, and how to go on if more is left."""
    if len(whole) - offset <= most:
        return whole[offset:]
    longest_notice = _cut_notice(call_id, len(whole), len(whole))
    end = offset + max(most - len(longest_notice) - 1, most // 2, 1)
    return f"{whole[offset:end]}\n{_cut_notice(call_id, end, len(whole))}"


def first_bytes(text: str, most: int) -> str:
    """The start of a text, measured in UTF-8. Across scripts, bytes follow tokens better than characters."""
    return text[:most].encode(errors="replace")[:most].decode(errors="ignore")


def stub(call_id: str) -> str:
    """What stands in for a result or a prompt that is left out."""
    return f"[Left out to save room. To see it again, {_READ_ON.format(call_id=call_id, offset=0)}.]"


def prompt_id(number: int) -> str:
    """What `read_result` calls the user's message of this number, from 1. No call's id has a `#`."""
    return f"message#{number}"


def prompt_text(prompt: Prompt) -> str:
    """All the text of a prompt, which the offsets in its notices refer to."""
    return "\n".join(_text_of(part) for part in prompt.parts if not isinstance(part, Image))


def prompt_chars(prompt: Prompt) -> int:
    """The room that a prompt takes when it is sent whole, in characters."""
    return sum(map(_chars_of, prompt.parts))


def page_prompt(prompt: Prompt, number: int, most: int | None) -> tuple[str | Image, ...]:
    """The parts to send, in about `most` characters if that is given. Outside text is fenced."""
    if most is None or prompt_chars(prompt) <= most:
        return tuple(map(_as_sent, prompt.parts))
    message_id, total = prompt_id(number), len(prompt_text(prompt))
    sent: list[str | Image] = []
    offset = 0
    follows_a_notice = False
    for part, room in zip(prompt.parts, _share_out(prompt.parts, most), strict=True):
        if room == _chars_of(part):
            sent.append(_as_sent(part))
            follows_a_notice = False
        elif isinstance(part, Image) or room < _SHORTEST_EXCERPT:
            if not follows_a_notice:
                sent.append(_cut_notice(message_id, 0 if isinstance(part, Image) else offset, total))
            follows_a_notice = True
        else:
            sent.append(_excerpt(part, room - _FRAME_CHARS, message_id, offset, total))
            follows_a_notice = isinstance(part, Outside)
        if not isinstance(part, Image):
            offset += len(_text_of(part)) + 1
    return tuple(sent)


def _share_out(parts: tuple[Part, ...], most: int) -> list[int]:
    """The room for each part. The user's own words come first, and of those the shortest.

    A question usually opens or closes a message, so a short part at either end comes before all others.
    """
    own = [index for index, part in enumerate(parts) if isinstance(part, str)]
    ends = [index for index in own[:1] + own[-1:] if _chars_of(parts[index]) <= most // 3]
    own.sort(key=lambda index: _chars_of(parts[index]))
    others = [index for index, part in enumerate(parts) if not isinstance(part, str)]
    rooms = [0] * len(parts)
    for index in dict.fromkeys(ends + own + others):
        rooms[index] = min(_chars_of(parts[index]), most)
        most -= rooms[index]
    return rooms


def _excerpt(part: str | Outside, chars: int, message_id: str, offset: int, total: int) -> str:
    if isinstance(part, Outside):
        return f"{fence(part.text[:chars])}\n{_cut_notice(message_id, offset + chars, total)}"
    tail = chars // 4  # people often put their question after what they paste
    head = chars - tail
    return f"{part[:head]}\n{_cut_notice(message_id, offset + head, total)}\n{part[-tail:]}"


def _cut_notice(call_id: str, offset: int, total: int) -> str:
    read_on = _READ_ON.format(call_id=call_id, offset=offset)
    return f"[Cut at character {offset} of {total}. For more, {read_on}.]"


def _text_of(part: str | Outside) -> str:
    return part.text if isinstance(part, Outside) else part


def _chars_of(part: Part) -> int:
    if isinstance(part, Image):
        return IMAGE_CHARS
    return len(_text_of(part)) + _FRAME_CHARS


def _as_sent(part: Part) -> str | Image:
    return fence(part.text) if isinstance(part, Outside) else part
