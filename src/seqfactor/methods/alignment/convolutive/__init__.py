"""Convolutive NMF: motifs that recur in time."""
