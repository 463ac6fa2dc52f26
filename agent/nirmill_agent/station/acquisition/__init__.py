"""From the instrument to absorbance, with the id and product that it belongs to."""
