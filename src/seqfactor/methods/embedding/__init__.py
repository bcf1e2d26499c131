"""Ways to lay a sequence out as a table."""
