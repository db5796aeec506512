"""Models: one file per protocol, over one HTTP transport, and the embedded engine."""
