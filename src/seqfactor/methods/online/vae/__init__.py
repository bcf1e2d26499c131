"""The continual autoencoder. PyTorch is imported only inside the functions that need it."""
