"""Training the click model. Only this package needs torch."""
