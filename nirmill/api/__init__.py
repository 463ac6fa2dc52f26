"""The functions behind ``import nirmill``. The commands are thin callers of them."""
