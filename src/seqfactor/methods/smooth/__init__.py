"""Models that are built on smoothness in time or in space."""
