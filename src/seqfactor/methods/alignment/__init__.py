"""Distances, shifts, warps and convolutions."""
