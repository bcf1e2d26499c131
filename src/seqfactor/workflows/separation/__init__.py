"""`seqfactor separate`: choose a separator, fit it, and write its sources."""
