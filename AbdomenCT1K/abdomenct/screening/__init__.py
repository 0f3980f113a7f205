"""Finding label errors.

Each label is measured on its own by the checks, and against a prediction from an existing model or from five-fold
cross-validation. The measurements of all cases are then ranked into findings.
"""
