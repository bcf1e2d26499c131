"""Whole jobs: choose a method, fit it, check it, and return a result."""
