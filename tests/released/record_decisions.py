"""Checks `FirstDecisions` against the release's core on random conversations, and stores a sample.

From the repository's root, with a checkout of the release in FOLDER:

    PYTHONPATH=FOLDER/src python -m tests.released.record_decisions [CONVERSATIONS]

Unlike the tests, this reads the release's internals. A case lists each question that the release's
workflow would have asked, with the number of records at that moment and the release's answer.
"""

import json
import random
import runpy
import sys
from collections import Counter
from dataclasses import asdict

from ferrule.core import pruning, steps
from ferrule.core import records as r
from ferrule.core.content import Outside
from ferrule.core.transcript import Transcript
from ferrule.journal import codec
from tests.released.agents import PICTURE
from tests.released.decisions import answers_to, plain
from tests.released.support import ROOT, save

SAMPLE = 120
ARGUMENTS = (
    *('{"a": 1, "b": 2}', '{"b":2,"a":1}', "{", "", '{"text": "' + "é  long " * 30 + '"}'),
    *('{"name": "pay", "arguments": {"a": 1,  "b": 2}}', '{"name": "pay"}', '{"name": 5}'),
    *('{"name": "pay", "name": "send", "arguments": {}}', '{"name": "pay", "other": 1}'),
)


class RandomConversation:
    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        self.limits = steps.Limits(
            steps=chance.choice([2, 8, 25, 25]),
            tokens=chance.choice([None, None, 5_000, 50_000]),
            context=chance.choice([300, 1_500, 4_000, 12_000, 40_000]) + chance.randrange(300),
        )
        self.failure_rate = chance.choice([0.1, 0.1, 0.95])
        self.arguments = chance.sample(ARGUMENTS, chance.choice([1, 2, 10]))
        self.names = chance.choice([["pay"], ["call_tool"], ["pay", "call_tool", "n" * 80]])
        self.transcript = Transcript()
        self.questions = []
        self.answers = []
        for _ in range(chance.randint(1, 3)):
            self.run()

    def happens(self, probability):
        return self.random.random() < probability

    def text(self, *sizes):
        size = self.random.randint(0, self.random.choice(sizes))
        unit = self.random.choice(["word ", "word ", "é字 \n", " "])
        return (unit * size)[:size] + self.random.choice(["", "", "", "é"])

    def usage(self):
        reported = int(self.transcript.view.size * self.random.choice([0, 0.5, 1, 1.2, 2]))
        return r.Usage(reported, self.random.randrange(200), requests=self.random.randrange(3))

    def note(self, method, argument, answer):
        self.questions.append([len(self.transcript.records), method, argument])
        self.answers.append(answer)

    def run(self):
        transcript = self.transcript
        if not transcript.records or self.happens(0.3):
            tools = [r.Definition("pay", self.text(200), {"type": "object", "title": "é"})]
            tools += [r.Definition("call_tool", "Calls.", {}, builtin=self.happens(0.8))]
            schema = self.random.choice([None, {}, {"type": "object"}])
            transcript.append(r.Setup(self.text(300), tuple(tools), schema, (tools[0],)))
        parts = [self.text(50, 50, 4000), Outside(self.text(500)), PICTURE, self.text(20)]
        kept = [part for part, odds in zip(parts, (0.9, 0.15, 0.1, 0.2), strict=True) if self.happens(odds)]
        transcript.append(r.Prompt(tuple(kept) or ("go",), self.random.choice(["auto", "none", "required"])))
        for _ in range(50):
            if not transcript.run.ended:
                self.step()

    def step(self):
        transcript, out_of_time = self.transcript, self.happens(0.01)
        step = steps.next_step(transcript, self.limits, (), out_of_time)
        if isinstance(step, list):
            self.note("next", out_of_time, plain(step))
            for record in step:
                transcript.append(record)
        elif isinstance(step, steps.Judge):
            self.note("next", out_of_time, {"Judge": {}})
            problem = self.random.choice([None, "it is {not} JSON", "a field is missing"])
            record = steps.conclude(transcript.run, problem)
            self.note("conclude", problem, plain(record))
            transcript.append(record)
        elif isinstance(step, pruning.Summarise):
            fields = {"has_request": bool(step.request), "upto": step.upto, "most_chars": step.most_chars}
            self.note("next", out_of_time, {"Summarise": fields})
            reply = self.reply(calls=0.1) if step.request and self.happens(0.9) else None
            record = pruning.summarised(transcript, step, reply)
            self.note("summarised", reply and asdict(reply), plain(record))
            transcript.append(record)
        else:
            self.note("next", out_of_time, {"Ask": {}})
            self.ask()

    def reply(self, calls):
        count = self.random.choice([1, 1, 2, 4]) if self.happens(calls) else 0
        ids = [f"c{len(self.transcript.calls) + n}" for n in range(count)]
        choose = self.random.choice
        return r.Reply(
            self.text(0, 100, 3000),
            tuple(r.Call(each, choose(self.names), choose(self.arguments)) for each in ids),
            self.random.choices(["finished", "truncated", "refused"], [40, 2, 1])[0],
            self.usage(),
            native=choose([None, None, [{"thinking": self.text(2000)}]]),
            detail=choose(["", "why"]),
        )

    def ask(self):
        transcript = self.transcript
        if self.happens(0.06):
            transcript.append(r.Overflowed())
            self.note("can_prune", None, pruning.next_pruning(transcript, self.limits.context) is not None)
            return
        transcript.append(self.reply(calls=0.85))
        for state in transcript.open_calls:
            if self.happens(0.1):
                self.finish(state)
            else:
                effect = self.random.choice(["read", "write", "irreversible"])
                proposed = self.random.choice([None, {}, {"to": "é"}])
                transcript.append(r.Checked(state.call.id, {"to": self.text(150)}, effect, proposed=proposed))
        for state in transcript.open_calls:
            self.carry_out(state)

    def carry_out(self, state):
        transcript, call_id = self.transcript, state.call.id
        if self.happens(0.2):
            transcript.append(r.Approved(call_id, edited=self.happens(0.6)))
        if call_id in transcript.turn.ready and self.happens(0.9):
            transcript.append(r.Started(call_id))
            if self.happens(0.1):
                transcript.append(r.Nested(call_id, r.Prompt(("inner", Outside("text")))))
                transcript.append(r.Nested(call_id, r.Reply("", (r.Call("i", "x", ""),), usage=self.usage())))
                transcript.append(r.Nested(call_id, r.Nested("i", r.Pruned(usage=self.usage()))))
            if self.happens(0.15):
                transcript.append(r.Interrupted(call_id, self.random.choice([None, "unknown"])))
                if self.happens(0.5):
                    transcript.append(r.Approved(call_id))
                    transcript.append(r.Started(call_id))
        self.finish(state)

    def finish(self, state):
        failure = self.random.choice(["error", "not_run", "denied", "unknown"])
        result = r.Result(
            state.call.id,
            self.text(20, 400, 3000, 3000, 30_000),
            failure if self.happens(self.failure_rate) else "ok",
            images=(PICTURE,) * self.random.choices([0, 1, 4], [20, 1, 1])[0],
            outside=self.happens(0.03),
            blocks_writes=self.happens(0.3),
        )
        self.transcript.append(result)


def main(conversations):
    decisions = runpy.run_path(str(ROOT / "src/ferrule/temporal/first_decisions.py"))["FirstDecisions"]
    sample, seen = [], Counter()
    for seed in range(conversations):
        made = RandomConversation(seed)
        records = made.transcript.records
        assert answers_to(decisions(), records, made.limits, made.questions) == made.answers, seed
        seen.update(question[1] for question in made.questions)
        if seed < SAMPLE:
            case = {"dump": codec.dump("case", records), "limits": asdict(made.limits)}
            sample.append(case | {"questions": made.questions, "answers": made.answers})
    save("decisions", sample)
    print("The same answers:", json.dumps(seen))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else SAMPLE)
