"""Where spectra come from: the Spectra type, file readers, instruments and the simulator."""
