"""The one package that knows nnU-Net's folders, plans, checkpoints and environment variables."""
