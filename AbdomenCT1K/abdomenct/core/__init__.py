"""What every feature uses: volumes, label schemes, files, metrics and the plausibility check."""
