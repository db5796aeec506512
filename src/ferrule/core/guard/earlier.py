"""What the guard keeps of the calls before a checkpoint. They vouch for nothing, but they still restrict."""

from dataclasses import dataclass

from ferrule.core.guard.spelling import DISTINCTIVE_LENGTH, letters_and_digits, words_in


@dataclass(frozen=True, slots=True)
class Earlier:
    """Wherever this is coarser than the records, the guard holds more for it."""

    # Of the writes after the mark: each one's letters and digits, and each word, between two spaces.
    written_text: str = " "
    written_words: str = " "
    private_values: tuple[str, ...] = ()
    steered_tool: str | None = None
    source_tools: tuple[str, ...] = ()  # their results had values that a plan could choose among

    def may_have_written(self, value: str) -> bool:
        """True wherever `Arguments.contain` was for one of the writes."""
        compact = letters_and_digits(value)
        if len(compact) >= DISTINCTIVE_LENGTH and compact in self.written_text:
            return True
        words = words_in(value)
        return bool(words) and all(f" {word} " in self.written_words for word in words)


NOTHING = Earlier()
