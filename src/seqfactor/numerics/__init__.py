"""Mathematics on bare arrays. Nothing here knows about labels, estimators or files."""
