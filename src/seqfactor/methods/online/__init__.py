"""Models that learn from a stream, a batch at a time."""
