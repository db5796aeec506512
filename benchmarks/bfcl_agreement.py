"""Holds the verdicts of `ferrule eval` against those of BFCL's own checker, on generated answers.

    python -m benchmarks.bfcl_agreement [--seed N] [--show N]

Each case of each Python category with answers gets one reply of every kind below that applies to it.
Both sides judge the same calls, ferrule's through the whole of `evaluate`.
"""

import argparse
import json
import random
import subprocess
import sys
from collections import Counter, defaultdict
from copy import deepcopy
from types import SimpleNamespace

from benchmarks import bfcl
from ferrule.quality.evals import evaluate_sync
from ferrule.testing import Call, ScriptedModel
from ferrule.tools.tool import legal_name

CATEGORIES = (
    *("simple_python", "multiple", "parallel", "parallel_multiple"),
    *("live_simple", "live_multiple", "live_parallel", "live_parallel_multiple"),
)


def their_checker():
    """The wheel's `ast_checker`, unchanged. Its table of models, which imports every SDK, is replaced."""
    target = bfcl.data_folder().with_name(f"{bfcl.VERSION}-package")
    if not target.is_dir():
        install = [
            "install",
            "--quiet",
            "--no-deps",
            "--no-compile",
            "--only-binary=:all:",
            "--target",
            target,
        ]
        subprocess.run([sys.executable, "-m", "pip", *install, f"bfcl-eval=={bfcl.VERSION}"], check=True)
    sys.path.append(str(target))
    models = {"any": SimpleNamespace(underscore_to_dot=False)}
    sys.modules["bfcl_eval.constants.model_config"] = SimpleNamespace(MODEL_CONFIG_MAPPING=models)
    from bfcl_eval.constants.enums import Language
    from bfcl_eval.eval_checker.ast_eval.ast_checker import ast_checker

    def check(case, calls, category):
        output = [{name: arguments} for name, arguments in calls]
        return ast_checker(case["function"], output, case["ground_truth"], Language.PYTHON, category, "any")[
            "valid"
        ]

    return check


def drawn(allowed, rng):
    """One choice among the allowed values, at every depth."""
    if isinstance(allowed, list):
        return [drawn(item, rng) for item in allowed]
    if not isinstance(allowed, dict):
        return allowed
    chosen = {k: rng.choice(v or [""]) if isinstance(v, list) else v for k, v in allowed.items()}
    return {key: drawn(value, rng) for key, value in chosen.items() if value != ""}


def places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from places(holder[key])


def on_value(kinds, change):
    """Change one value of these types, at any depth. A change to `...` removes it."""

    def mutate(calls, case, rng):
        found = [(h, k) for _, arguments in calls for h, k in places(arguments) if type(h[k]) in kinds]
        holder, key = rng.choice(found)
        holder[key] = change(holder[key])
        if holder[key] is ...:
            del holder[key]

    return mutate


def on_call(change):
    return lambda calls, case, rng: change(calls, rng.randrange(len(calls)))


def other_tool(calls, case, rng):
    call = rng.choice(calls)
    call[0] = rng.choice([function["name"] for function in case["function"] if function["name"] != call[0]])


def unasked(fill):
    def mutate(calls, case, rng):
        name, arguments = rng.choice(calls)
        listed = next(f for f in case["function"] if f["name"] == name)["parameters"]["properties"]
        key = rng.choice([key for key in listed if key not in arguments])
        arguments[key] = fill(listed[key])

    return mutate


def swapped(calls, case, rng):
    (a, x), (b, y) = rng.choice(found := [(c[1], key) for c in calls for key in c[1]]), rng.choice(found)
    a[x], b[y] = b[y], a[x]


ANY = (str, int, float, bool, list, dict)
KINDS = {
    "an allowed answer": lambda calls, case, rng: None,
    "calls shuffled": lambda calls, case, rng: rng.shuffle(calls),
    "upper case": on_value([str], str.upper),
    "other punctuation": on_value([str], lambda text: text.replace(",", "").replace(" ", "-") + "."),
    "other text": on_value([str], lambda text: text + "x"),
    "empty text": on_value([str], lambda text: ""),
    "other number": on_value([int, float], lambda number: number + 1),
    "integer as float": on_value([int], float),
    "float as integer": on_value([float], int),
    "boolean flipped": on_value([bool], lambda flag: not flag),
    "boolean as integer": on_value([bool], int),
    "value as JSON text": on_value(ANY[1:], json.dumps),
    "value in a list": on_value(ANY, lambda value: [value]),
    "value null": on_value(ANY, lambda value: None),
    "value left out": on_value(ANY, lambda value: ...),
    "values swapped": swapped,
    "list reversed": on_value([list], lambda items: items[::-1]),
    "list emptied": on_value([list], lambda items: []),
    "unknown nested key": on_value([dict], lambda members: members | {"extra": 1}),
    "unknown parameter": on_call(lambda calls, n: calls[n][1].update(extra=1)),
    "default spelt out": unasked(lambda schema: schema["default"]),
    "unasked parameter": unasked(
        lambda schema: {"string": "x", "boolean": True, "array": []}.get(schema["type"], 7)
    ),
    "other tool": other_tool,
    "unknown tool": on_call(lambda calls, n: calls[n].__setitem__(0, "look_up")),
    "call left out": on_call(lambda calls, n: calls.pop(n)),
    "call repeated": on_call(lambda calls, n: calls.append(deepcopy(calls[n]))),
    "call in place of another": on_call(lambda calls, n: calls.__setitem__(n - 1, deepcopy(calls[n]))),
}


def reply(case, mutate, rng):
    """None where this kind of change does not apply."""
    calls = [[name, drawn(allowed, rng)] for call in case["ground_truth"] for name, allowed in call.items()]
    try:
        mutate(calls, case, rng)
    except LookupError:
        return None
    return calls


def verdicts(category, check, rng):
    cases = bfcl.cases(category)
    replies = [(kind, case, reply(case, mutate, rng)) for kind, mutate in KINDS.items() for case in cases]
    model = ScriptedModel(
        [Call("", legal_name(name), json.dumps(arguments)) for name, arguments in calls or ()]
        for *_, calls in replies
    )
    path = bfcl.data_folder() / f"BFCL_v4_{category}.json"
    results = evaluate_sync(model, path, repeats=len(KINDS), concurrency=1).cases
    ours = (result.trials[repeat] for repeat in range(len(KINDS)) for result in results)
    for (kind, case, calls), trial in zip(replies, ours, strict=True):
        if calls is not None:
            try:
                yield kind, case["id"], calls, trial, check(case, calls, category)
            except (TypeError, AttributeError, LookupError):
                yield kind, case["id"], calls, trial, None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--show", type=int, default=5, help="how many disagreements to print")
    options = parser.parse_args()
    check, rng = their_checker(), random.Random(options.seed)
    tallies, differences = defaultdict(Counter), []
    for category in CATEGORIES:
        for kind, name, calls, trial, theirs in verdicts(category, check, rng):
            ours = trial.verdict == "right"
            invalid = ours and any(call.problem for call in trial.calls)
            for row in (kind, f"[{category}]", "[total]"):
                tallies[row].update(replies=1, right=bool(theirs), agreed=ours == theirs, invalid=invalid)
            if ours != theirs:  # a crash of their checker, None, counts as a disagreement
                differences.append(f"{name}, {kind}: ferrule {trial.verdict}, BFCL {theirs}: {calls}")
    print(*differences[: options.show], sep="\n")
    print(f"{'':28}{'replies':>9}{'right':>9}{'invalid':>9}{'differ':>9}{'agreed':>9}")
    for row, n in sorted(tallies.items(), key=lambda pair: (pair[0][0] == "[", pair[0])):
        counts = (n["replies"], n["right"], n["invalid"], n["replies"] - n["agreed"])
        print(f"{row:28}{''.join(f'{count:9,}' for count in counts)}{n['agreed'] / n['replies']:9.2%}")
    print("right: by BFCL's checker; invalid: right by its rules, but against the tool's schema")
    return tallies["[total]"]["agreed"] < 0.99 * tallies["[total]"]["replies"]


if __name__ == "__main__":
    sys.exit(main())
