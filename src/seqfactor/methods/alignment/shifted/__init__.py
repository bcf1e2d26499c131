"""Factor models in which each channel or trial sees each waveform after its own delay."""
