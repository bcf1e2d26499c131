"""`seqfactor cluster`."""
