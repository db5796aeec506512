"""Turns today's ferrule into a later one, which decides and words things otherwise."""

from ferrule.core import messages, model_steps, pruning, tokens, view
from ferrule.temporal import sizes
from ferrule.temporal.wire import HistorySize

_WORKERS_TEXTS = ("INSTRUCTIONS", "LAST_ANSWER", "CORRECTION", "SUMMARISE", "SUMMARY", "REMINDER")
_WORKFLOWS_TEXTS = ("CANCELLED", "BUSY", "AFTER_FAILURE", "CUT_OFF", "CRASH", "STOPPED", "OUT_OF_TIME")


def change_decisions(monkeypatch):
    """Pruning thresholds, token estimates, limits, and the texts that workers word."""
    for name, share in {"_FULL": 0.6, "_RECENT": 0.3, "_TOO_MANY_STUBS": 0.05, "_SUMMARY": 0.1}.items():
        monkeypatch.setattr(pruning, name, share)
    monkeypatch.setattr(view, "_WORTH_A_STUB", 100)
    monkeypatch.setattr(tokens, "estimate_tokens", lambda text: len(text) // 3)
    monkeypatch.setattr(tokens, "_PER_ITEM", 50)
    monkeypatch.setattr(model_steps, "MAX_REPEATED_FAILURES", 2)
    monkeypatch.setattr(model_steps, "MAX_CORRECTIONS", 0)
    monkeypatch.setattr(sizes, "LONG_HISTORY", HistorySize(60, 10**9, 10**9))
    monkeypatch.setattr(sizes, "PAGE", 2_000)
    monkeypatch.setattr(sizes, "MOST_LOSSES", 1)
    for name in _WORKERS_TEXTS:
        monkeypatch.setattr(messages, name, f"Please note. {getattr(messages, name)}")


def change_sizes(monkeypatch):
    """So far that every recorded conversation would be full."""
    monkeypatch.setattr(sizes, "bounds", lambda has_store: sizes.Bounds(record=100, transcript=100))
    monkeypatch.setattr(sizes, "FULL_HISTORY", HistorySize(1, 1, 1))


def change_workflows_texts(monkeypatch):
    """Each becomes longer than a page of the recorded histories."""
    for name in _WORKFLOWS_TEXTS:
        monkeypatch.setattr(messages, name, getattr(messages, name) + " Sorry." * 30_000)
