"""From absorbance to a decided result."""
