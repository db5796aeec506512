"""One module for each contender. Its `Contender` builds an agent once, and can `run` or `stream` a prompt."""
