"""The evaluate command: of label files, and of models on a project. The metrics are in core/evaluation."""
