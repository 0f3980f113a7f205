"""The ``abdomenct`` command: arguments, progress and exit codes."""
