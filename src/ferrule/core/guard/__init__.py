"""The guard keeps outside text from acting on its own.

Once the model has read text that an outsider could have written, a call that could do harm waits for a
person, unless the user or a trusted tool named everywhere that it goes.

- `evidence` keeps what the model has been shown, and answers who named a value.
- `verdict` splits a call into targets and payload, and puts each value to the evidence.
- `parsed` has the forms in which targets, arguments and results are compared.
- `text_matching`, `links` and `private` find values in text.

Like the rest of the core it is pure: the same records give the same decisions.
"""
