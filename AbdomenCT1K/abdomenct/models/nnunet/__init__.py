"""Reading nnU-Net's models, of version 1 and 2."""
