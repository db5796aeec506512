"""Programs that the model writes, and in which each call to a tool is an ordinary call.

A program runs in a sandbox until all of its tasks wait for calls. Those calls are opened as one turn, in a
transcript that is nested in its caller's like an inner agent's, and the same loop runs them. When all have
their results, the program is given them in order, and runs on to its next turn.

So what a program does depends only on its code, a recorded clock and seed, and the recorded results. After a
pause or a crash it is run again from the top, and is given those results in place of making the calls.

`function` is the tool, `steps` drives one program, `sandbox` is all that knows of Monty, and `values` turns
the sandbox's values into JSON.
"""
