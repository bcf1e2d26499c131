"""The methods: one folder per family, one file per model."""
