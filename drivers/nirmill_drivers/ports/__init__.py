"""Serial ports, the barcode reader on one, and the deadlines that bound every wait."""
