"""Models that tell several classes apart: which product, cultivar or origin is this?"""
