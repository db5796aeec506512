"""What a program's output must hold, in any format. `right` and `wrong` give outputs to test that with."""

import re
from dataclasses import dataclass

_MOST_CHARS = 6_000  # more is a look at the data, which may hold the right values by chance
_NEAR_CHARS = 160
_NUMBER = r"(?<![\w.-])-?\d+(?:\.\d+)?(?![\d-])"


@dataclass
class Figures:
    """A number beside each label, to within `margin`. If `ranked`, in this order."""

    values: dict
    ranked: bool = False
    margin: float = 0.0051

    def is_in(self, text):
        if len(text) > _MOST_CHARS:
            return False
        labels = "|".join(map(re.escape, self.values))
        pieces = re.split(rf"(?<![\w-])({labels})(?![\w-])", text)
        after = [piece[:_NEAR_CHARS] for piece in pieces[2::2]]
        before = [piece[-_NEAR_CHARS:] for piece in pieces[:-1:2]]
        return any(self._are_beside(pieces[1::2], near) for near in (after, before))

    def _are_beside(self, labels, texts):
        pairs = zip(labels, texts, strict=True)
        found = [label for label, text in pairs if _has_number(text, self.values[label], self.margin)]
        rest = iter(found)
        return all(label in (rest if self.ranked else found) for label in self.values)

    def right(self):
        return "\n".join(f"{label}: {value:.2f}" for label, value in self.values.items())

    def wrong(self):
        label, value = next(iter(self.values.items()))
        return Figures(self.values | {label: value + 1}).right()


@dataclass
class Number:
    """One number, which must be too unusual to be printed by chance."""

    value: float

    def is_in(self, text):
        return len(text) <= _MOST_CHARS and _has_number(text, self.value, 0.0051)

    def right(self):
        return f"{self.value:,.2f}"

    def wrong(self):
        return Number(self.value + 1).right()


@dataclass
class Names:
    """Just these matches of `pattern`: in the whole output, a line, a list, or a block of lines."""

    pattern: str
    values: list
    ordered: bool = False

    def is_in(self, text):
        lines = text.splitlines()
        blocks = "\n".join(line if re.search(self.pattern, line) else "" for line in lines).split("\n\n")
        lists = re.findall(r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]", text) + re.findall(r"\{[^{}]*\}", text)
        kinds = re.split(r"\n(?=[^\n]*:[ \t]*\n)", text)  # under each heading
        failures = "\n".join(line for line in lines if re.search(r"(?i)fail|error|skip|could ?n", line))
        parts = (text, failures, *lines, *blocks, *lists, *kinds)
        return len(text) <= _MOST_CHARS and any(map(self._is_all_of, parts))

    def _is_all_of(self, part):
        found = list(dict.fromkeys(re.findall(self.pattern, part)))
        return found == self.values if self.ordered else set(found) == set(self.values)

    def right(self):
        return ", ".join(self.values)

    def wrong(self):
        return ", ".join(self.values[1:])


def _has_number(text, value, margin):
    without_separators = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    numbers = re.findall(_NUMBER, f"{text} {without_separators}")
    return any(abs(float(number) - float(value)) <= margin for number in numbers)
