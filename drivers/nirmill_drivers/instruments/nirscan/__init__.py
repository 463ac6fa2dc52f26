"""TI NIRscan Nano and InnoSpectra modules: one protocol over UART or USB."""
