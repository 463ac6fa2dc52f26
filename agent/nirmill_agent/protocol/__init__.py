"""What stations and their consumers say to each other.

The shapes are the single source of the checks in `decode` and of the files in ``schemas/``.
Their docstrings become the schemas' descriptions.
"""
