"""Models of the windows of a series or an image."""
