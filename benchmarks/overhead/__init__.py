"""The CPU and memory that ferrule spends, beside four frameworks and a bare loop."""
