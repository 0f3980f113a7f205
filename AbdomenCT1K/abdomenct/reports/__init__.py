"""HTML reports, figures and tables."""
