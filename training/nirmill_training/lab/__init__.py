"""The lab loop: lab values in, and calibrations kept right."""
