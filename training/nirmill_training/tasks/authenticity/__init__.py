"""One-class models: is this scan the genuine product?"""
