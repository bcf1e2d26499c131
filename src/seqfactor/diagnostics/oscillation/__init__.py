"""Tell a rhythm from the waves that smoothness alone puts into components."""
