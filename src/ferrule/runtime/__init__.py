"""Carries out what the core decides. `loop` is the place to start, and `ports` has the seams.

Agent ─▶ Conversation ─▶ Loop ─▶ Steps ─▶ the model
                           └───▶ CallRunner ─▶ Steps ─▶ Checker, Execution ─▶ Locks, the tool

Everything that happens goes through the Recorder ─▶ Log, Observers
"""
