"""Shows a part of a long result, with the way to the rest."""

_READ_ON = 'call read_result with call_id="{call_id}" and offset={offset}'


def page(whole: str, call_id: str, offset: int, most: int) -> str:
    """About `most` characters at most: the text from `offset` on, and how to go on if more is left."""
    if len(whole) - offset <= most:
        return whole[offset:]

    def notice(end: int) -> str:
        read_on = _READ_ON.format(call_id=call_id, offset=end)
        return f"\n[Cut at character {end} of {len(whole)}. For more, {read_on}.]"

    end = offset + max(most - len(notice(len(whole))), most // 2, 1)
    return whole[offset:end] + notice(end)


def stub(call_id: str) -> str:
    return f"[Left out to save room. To see it again, {_READ_ON.format(call_id=call_id, offset=0)}.]"
