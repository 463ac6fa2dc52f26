"""The maths, as scikit-learn estimators."""
