"""A project's model: improving it on the finished cases, accepting the result, going back, and what it has saved."""
