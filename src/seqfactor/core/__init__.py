"""The estimator contract: parameters, labels, validation, iteration, errors and the catalogue."""
