"""Finding label errors: label checks, cross-validation and ranking."""
