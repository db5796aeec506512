"""What carries the core's steps out: agents, conversations, the driver and the executor."""
