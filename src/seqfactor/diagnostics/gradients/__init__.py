"""The hidden order of samples, and the arch that it makes in an ordination."""
