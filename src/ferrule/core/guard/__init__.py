"""The guard: once the model has read outside text, a write runs unasked only if the user asked for it.

What the user asked for is a `plan`. A model writes it from `plan_request`, which holds no outside text and
nothing that was written after reading any, so planted text cannot change it. The rest is fixed rules:

- `evidence` files what the user wrote and what results showed.
- `provenance` says from that whether a value can be trusted, and whether outside text steered a read.
- `matching` fits a call to an entry of the plan, argument by argument.
- `verdict` adds the checks on free content (`links`, `private`), and words the reason for a person.
- `answers` keeps the model's text from loading anything by itself.
"""
