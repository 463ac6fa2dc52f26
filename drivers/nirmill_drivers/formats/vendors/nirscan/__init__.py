"""Files of the TI NIRscan Nano and the InnoSpectra instruments built on it."""
