"""Tables of spectra or lab values, laid out in whatever way their author chose."""
