"""Time warping: trials that share a template, each on its own clock."""
