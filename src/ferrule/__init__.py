"""A tool-calling runtime: every tool says what it does to the world."""
