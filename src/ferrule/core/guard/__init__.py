"""Keeps outside text from acting on its own: what the model has read, and what that leaves it free to do."""
