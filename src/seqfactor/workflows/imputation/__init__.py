"""Fill gaps by whichever model best predicts hidden cells of the same shape."""
