"""JCAMP-DX, as the standard defines it and as FOSS and InnoSpectra write it."""
