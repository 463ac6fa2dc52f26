"""The receiving end: collects from all stations, and serves the dashboard."""
