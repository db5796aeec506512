"""The pure core: records in, decisions out. It has no I/O, clock or randomness.

A conversation is a list of `records`. A `transcript` folds them into the state of each call (`calls`), the
order in which calls may run (`scheduler`), what the model is sent (`view`) and what it has read (`guard`).
From that state, `steps` and `model_steps` say what comes next, and `recovery` what a crash or a pause means.
"""
