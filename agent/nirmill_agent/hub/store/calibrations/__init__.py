"""What keeps a calibration right: lab values, models, jobs and their files."""
