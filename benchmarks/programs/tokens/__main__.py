"""Counts the tokens of a 300-row job as a program, and in the best direct form.

    python -m benchmarks.programs.tokens [--orders 300] [--tokenizer REPOSITORY_OR_FILE]

Every request and reply counts, the plan's too. "Text" is what a model would be shown or would write: system
text, definitions, messages, calls and results, with no ids and no framing. "Bodies" is the whole JSON.
"Once" is the text if a cache made all that is sent again free. The target is judged on the text.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

from benchmarks.figures import table, verdict
from benchmarks.programs.tokens.counting import Tokens, measure
from benchmarks.programs.tokens.forms import as_program, directly
from benchmarks.programs.tokens.job import ROWS, Job

TARGET = 20
_CASES = {"defaults": (False, False), "trusted rows": (False, True), "ids in the prompt": (True, False)}
_FIGURES = ("text", "bodies", "distinct")


def counter(name: str) -> Callable[[str], int]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    path = name if Path(name).is_file() else hf_hub_download(name, "tokenizer.json")
    tokenizer = Tokenizer.from_file(path).compile()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False).ids)


def every_form(new_job: Callable[[], Job], tokens_in: Callable[[str], int]) -> dict[str, Tokens]:
    """The program comes first. The direct forms are not offered `run_code`, so do not pay for it."""
    job = new_job()
    forms = {"program": measure(job, as_program(job), True, tokens_in)}
    for at_once in sorted({len(job.orders), max(1, len(job.orders) // 2), 50, 10}, reverse=True):
        job = new_job()
        forms[f"{at_once} a turn"] = measure(job, directly(job, at_once), False, tokens_in)
    return forms


def comparison(forms: dict[str, Tokens]) -> list[str]:
    (_, program), *direct = forms.items()
    name, best = min(direct, key=lambda form: form[1].text)
    ratios = [min(getattr(form, each) for _, form in direct) / getattr(program, each) for each in _FIGURES]
    cells = [f"{program.text:,}", f"{best.text:,} ({name})", *(f"1/{ratio:.1f}" for ratio in ratios)]
    return [*cells, verdict(ratios[0] >= TARGET)]


def details(forms: dict[str, Tokens]) -> str:
    kinds = list(forms["program"].parts)
    rows = []
    for name, form in forms.items():
        numbers = [form.requests, form.text, form.bodies, form.distinct, *(form.parts[k] for k in kinds)]
        rows.append([name, *(f"{number:,}" for number in numbers)])
    return table(["Form", "Requests", "Text", "Bodies", "Once", *kinds], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--orders", type=int, default=300)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    if options.orders < 10:
        parser.error("--orders must be at least 10")
    tokens_in, rows = counter(options.tokenizer), []
    for (case, (pasted, trusted)), (title, row) in product(_CASES.items(), ROWS.items()):
        new_job = partial(Job, row, options.orders, pasted, trusted)
        forms, job = every_form(new_job, tokens_in), new_job()
        if title == "10 fields" and case == "defaults":
            print(f"Rows of {title}, {len(job.late)} of {options.orders} late:\n\n{details(forms)}\n")
        texts = [json.dumps(order, separators=(",", ":")) for order in job.orders.values()]
        size = f"{sum(map(len, texts)) / len(texts):.0f}, {sum(map(tokens_in, texts)) / len(texts):.0f}"
        rows.append([case, title, size, *comparison(forms)])
    head = ["Case", "Row", "Bytes, tokens", "Program", "Best direct", "Text", "Bodies", "Once"]
    print(table([*head, "A twentieth"], rows), f"Tokenizer: {options.tokenizer}", sep="\n\n")


if __name__ == "__main__":
    main()
