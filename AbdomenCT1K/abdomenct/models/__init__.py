"""Models: the catalogue, the store, nnU-Net's folders and the built-in weights."""
