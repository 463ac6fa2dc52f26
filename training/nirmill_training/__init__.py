"""The workstation: estimators, validation, export and reports."""
