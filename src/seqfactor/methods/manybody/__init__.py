"""Many-body approximation and mixtures of non-negative tensors."""
