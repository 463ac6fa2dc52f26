"""The daemon that scans, predicts, journals and publishes."""
