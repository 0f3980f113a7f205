"""A project: a plain folder of cases and the revisions of their labels."""
