"""Autoregression, slow modes and hidden states."""
