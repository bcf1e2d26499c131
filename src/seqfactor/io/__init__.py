"""Files to labelled arrays, results to files, and saving and loading models."""
