"""From a callable or a JSON definition to a Tool: its schema, its validation, its results."""
