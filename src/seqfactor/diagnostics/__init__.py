"""Is it real? Oscillations, rank, stability and the comparison of models."""
