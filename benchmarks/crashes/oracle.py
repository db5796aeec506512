"""Holds a finished conversation's ledger against ferrule's promises. Each check yields its faults."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations, pairwise
from typing import NamedTuple

from benchmarks.crashes.clients import SECRET
from benchmarks.crashes.ledger import Entry, Ledger
from benchmarks.crashes.model import OUTERMOST, TOOK_EFFECT
from benchmarks.crashes.plan import AGENTS, READS, Plan
from benchmarks.crashes.program import UNLOCKED


class Fault(NamedTuple):
    """A broken promise, and the call or other thing that shows it."""

    kind: str
    where: str


def faults_in(plan: Plan, ledger: Ledger) -> list[Fault]:
    """Every fault that the ledger shows."""
    faults = [Fault("the program failed", entry.traceback) for entry in ledger.find("failed")]
    if not ledger.find("finished"):
        return [*faults, Fault("a conversation was lost, or did not end", "")]
    oracle = _Oracle(plan, ledger)
    checks = (
        oracle.what_ran_was_approved,
        oracle.each_call_has_one_result,
        oracle.results_are_true,
        oracle.errors_are_clean,
        oracle.calls_keep_their_order,
        oracle.locks_exclude,
        oracle.nothing_repeats_silently,
        oracle.keys_are_stable,
        oracle.requests_extend_each_other,
        oracle.streams_pair_their_events,
        oracle.one_signal_lets_writes_finish,
    )
    return faults + [fault for check in checks for fault in check()]


class _Oracle:
    def __init__(self, plan: Plan, ledger: Ledger):
        self.plan = plan
        self.ledger = ledger
        self.history = ledger.find("finished")[-1]
        self.outcomes = {call: outcome for call, outcome, _ in self.history.results}
        self.texts = defaultdict(str, {call: text for call, _, text in self.history.results})
        self.asked = {entry.call: entry for entry in ledger.find("asked")}
        self.edited = {entry.call for entry in ledger.find("decided", edited=True)}

    def what_ran_was_approved(self) -> Iterator[Fault]:
        decisions = {}
        for entry in self.ledger.entries:
            if entry.kind == "decided":
                decisions[entry.call] = entry
            elif entry.kind == "entered":
                fault = self._fault_in_approval(entry, decisions.get(entry.call))
                if fault:
                    yield Fault(fault, entry.call)

    def _fault_in_approval(self, entered: Entry, decision: Entry | None) -> str | None:
        if decision is None:
            if entered.tool == "wire":
                return "a call ran unapproved"
            if entered.tool == "mail" and self.asked[entered.call].after_outside_text:
                return "outside text acted on its own"
            return None
        if not decision.yes:
            return "a call ran after a no"
        ran, shown = dict(entered.values), dict(decision.values)
        if decision.edited:  # an edit is validated like any arguments
            ran["to"], shown["to"] = ran["to"].lower(), shown["to"].lower()
        if self.plan.jobs[entered.job].hook_habit == "changes" and entered.tool != "wire":
            shown["cents"] = ran["cents"]  # the developer's own change, to a call that no rule holds
        return None if ran == shown else "other values ran than were approved"

    def each_call_has_one_result(self) -> Iterator[Fault]:
        results = Counter(call for call, _, _ in self.history.results)
        seen = {entry.call for kind in ("entered", "told", "decided") for entry in self.ledger.find(kind)}
        for call in seen.union(self.history.calls):
            if results[call] != 1:
                yield Fault("a call had no result, or two", call)
        done = {self.asked[call].job for call in self.history.calls}
        for job in (job for turn in self.plan.turns for job in turn if job.name not in done):
            yield Fault("a call was lost", job.name)

    def results_are_true(self) -> Iterator[Fault]:
        told = set()
        for entry in self.ledger.entries:
            if entry.kind == "told":
                told.add(entry.call)
                if not self._is_final(entry):
                    yield Fault("a finished result was lost", entry.call)
            elif entry.kind == "entered" and entry.call in told and not entry.cancelled:
                yield Fault("a call ran after its result", entry.call)
            elif entry.kind == "effect" and entry.tool not in READS:
                is_unknown = self.outcomes.get(entry.call) == "unknown"
                if not (is_unknown or self._is_known_to_be_done(entry.call)):
                    yield Fault("an effect was reported as not having happened", entry.call)
        for call, outcome in self.outcomes.items():
            if outcome == "ok" and self._tool_of(call) not in AGENTS:
                effects = self.ledger.find("effect", call=call)
                if not any(effect.receipt in self.texts[call] for effect in effects):
                    yield Fault("a result had no effect behind it", call)

    def _is_final(self, told: Entry) -> bool:
        receipts = re.findall(r"receipt-\w{12}", told.text)
        has_same_outcome = told.is_error == (self.outcomes.get(told.call) != "ok")
        return has_same_outcome and all(receipt in self.texts[told.call] for receipt in receipts)

    def _is_known_to_be_done(self, call: str) -> bool:
        return self.outcomes.get(call) == "ok" or TOOK_EFFECT in self.texts[call]

    def _tool_of(self, call: str) -> str:
        return self.plan.jobs[self.asked[call].job].tool

    def errors_are_clean(self) -> Iterator[Fault]:
        for call, text in self.texts.items():
            if SECRET in text or "Traceback" in text:
                yield Fault("an error held a secret or a traceback", call)

    def calls_keep_their_order(self) -> Iterator[Fault]:
        """Of two conflicting calls, the second starts after the first. No write follows a failed one."""
        entries = defaultdict(list)  # when each call, or a call of its agent, entered a function
        for moment, entry in enumerate(self.ledger.entries):
            if entry.kind == "entered" and not entry.cancelled:
                for call in self._with_callers(entry.call):
                    entries[call].append(moment)
        turns = defaultdict(list)
        for call in self.history.calls:
            if call not in self.edited:  # an edit moves it to another account, whenever the person likes
                turns[self.asked[call].turn].append(call)
        for first, second in (pair for turn in turns.values() for pair in combinations(turn, 2)):
            if not (entries[second] and self._conflict(first, second)):
                continue
            if entries[first] and max(entries[first]) > min(entries[second]):
                yield Fault("calls ran out of order", second)
            are_writes = self._tool_of(first) not in READS and self._tool_of(second) not in READS
            if are_writes and self.outcomes.get(first) != "ok":
                yield Fault("a write ran after one that failed", second)

    def _with_callers(self, call: str) -> Iterator[str]:
        while call != OUTERMOST:
            yield call
            call = self.asked[call].conversation

    def _conflict(self, one: str, other: str) -> bool:
        if self._tool_of(one) in READS and self._tool_of(other) in READS:
            return False
        accounts = {self._account_locked_by(one), self._account_locked_by(other)}
        return None in accounts or len(accounts) == 1

    def _account_locked_by(self, call: str) -> int | None:
        job = self.plan.jobs[self.asked[call].job]
        if job.tool in UNLOCKED:
            return None
        return 0 if job.tool == "teller" else job.account

    def locks_exclude(self) -> Iterator[Fault]:
        """A write's function has its account to itself. A read that has been cancelled no longer counts."""
        ended_in_time = {entry.attempt for entry in self.ledger.find("left", cancelled=False)}
        running = {}
        for entry in self.ledger.entries:
            if entry.kind == "left":
                running.pop(entry.attempt, None)
            if entry.kind != "entered" or entry.tool in UNLOCKED:
                continue
            if entry.tool in READS and entry.attempt not in ended_in_time:
                continue
            for other in running.values():
                is_shared = (other.process, other.values["account"]) == (
                    entry.process,
                    entry.values["account"],
                )
                if is_shared and not (entry.tool in READS and other.tool in READS):
                    yield Fault("two calls had one lock", entry.call)
            running[entry.attempt] = entry

    def nothing_repeats_silently(self) -> Iterator[Fault]:
        """After a write that may have taken effect, the same one needs a yes from a person who knows that."""
        with_effect = {entry.call for entry in self.ledger.find("effect")}
        unsettled = defaultdict(list)  # by job, the attempts since the last such yes
        ended, settled = defaultdict(set), set()  # a call's thread may start after the call has ended
        for entry in self.ledger.entries:
            if entry.kind == "told":
                ended[entry.job].add(entry.call)
            elif entry.kind == "decided" and entry.yes and "unknown" in entry.holds:
                unsettled[entry.job].clear()
                settled |= ended[entry.job]
            elif entry.kind == "entered" and entry.tool not in READS and entry.call not in settled:
                if any(self._repeats(earlier, entry, with_effect) for earlier in unsettled[entry.job]):
                    yield Fault("an effect was repeated unasked", entry.call)
                unsettled[entry.job].append(entry)

    def _repeats(self, earlier: Entry, later: Entry, with_effect: set[str]) -> bool:
        if earlier.call == later.call:
            return not (earlier.idempotent and later.idempotent and earlier.values == later.values)
        if earlier.call not in with_effect or self._is_known_to_be_done(earlier.call):
            return False
        if earlier.call in self.edited or later.call in self.edited:
            return earlier.values == later.values
        return True

    def keys_are_stable(self) -> Iterator[Fault]:
        keys, calls = {}, {}
        for entry in self.ledger.find("entered"):
            if keys.setdefault(entry.call, entry.key) != entry.key:
                yield Fault("a rerun had another idempotency key", entry.call)
            if calls.setdefault(entry.key, entry.call) != entry.call:
                yield Fault("two calls shared an idempotency key", entry.call)

    def requests_extend_each_other(self) -> Iterator[Fault]:
        requests = defaultdict(list)
        for request in self.ledger.find("request"):
            requests[request.conversation].append(request)
            if not request.has_signatures:
                yield Fault("the provider's state was changed", request.conversation)
            is_new_message = request.conversation == OUTERMOST and request.follows_a_prompt
            if is_new_message and not request.has_current_system:
                yield Fault("a new message had the old system text", request.conversation)
        for conversation, sent in requests.items():
            rewrites = 0
            for before, after in pairwise(sent):
                if after.setup != before.setup and not after.follows_a_prompt and not self.plan.is_pruned:
                    yield Fault("the setup changed inside a run", conversation)
                if after.messages[: len(before.messages)] != before.messages:
                    rewrites += 1
            if rewrites > self.history.prunings.count(conversation):
                yield Fault("a request did not extend the last", conversation)

    def streams_pair_their_events(self) -> Iterator[Fault]:
        """A call may lack its end only if the stream was closed, or paused inside that call's agent."""
        for stream in self.ledger.find("streamed"):
            events = defaultdict(list, {call: [] for call in stream.ended if stream.status})
            for name, call in stream.events:
                events[call].append(name)
            for call, names in events.items():
                may_be_open = stream.status is None or (
                    stream.status == "paused" and call not in stream.ended
                )
                if names != ["CallStart", "CallEnd"] and not (may_be_open and names == ["CallStart"]):
                    yield Fault("a stream did not have one start and one end for a call", f"{call} {names}")

    def one_signal_lets_writes_finish(self) -> Iterator[Fault]:
        """After one signal, a started write runs to its end, unless a timeout or a cancel cuts it off."""
        for signal in self.ledger.find("signalled", is_gentle=True):
            if self.ledger.find("stopped", process=signal.process):
                continue
            for entered in self.ledger.find("entered", process=signal.process):
                if entered.tool in (*READS, "export") or self._hook_may_give_up(entered.call):
                    continue
                if not self.ledger.find("left", attempt=entered.attempt, cancelled=False):
                    yield Fault("a first signal cut off a write", entered.call)

    def _hook_may_give_up(self, call: str) -> bool:
        jobs = [self.plan.jobs[self.asked[each].job] for each in self._with_callers(call)]
        return any(job.hook_habit in ("gives up", "shields") for job in jobs)
