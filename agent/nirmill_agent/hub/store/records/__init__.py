"""Results, spectra, events and lots: storing, cataloguing and finding them."""
