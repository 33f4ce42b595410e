"""Cross-validation and p-values from a single fit."""
