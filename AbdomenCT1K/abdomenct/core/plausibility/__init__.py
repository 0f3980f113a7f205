"""Whether labels fit their CT and a human body. Drafting, importing, checking and scoring share this check."""
