"""The default model: a blend of Gaussian processes that weigh spectral intervals."""
