"""Low-rank models of tables and tensors."""
