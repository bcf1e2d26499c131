"""`forecast`: candidates compete from rolling origins."""
