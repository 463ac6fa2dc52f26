"""From the scans under one sample id to one decision: a truck's probes, or a stream of flour."""
