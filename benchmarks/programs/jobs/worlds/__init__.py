"""Small made-up systems in memory. Each writes its tools in a different style, as their users do."""
