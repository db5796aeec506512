"""What a step costs with its state in PostgreSQL, in ferrule and in LangGraph."""
