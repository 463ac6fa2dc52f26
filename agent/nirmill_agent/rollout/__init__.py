"""Signed model rollout: keys, manifests, and the sending side of a push."""
