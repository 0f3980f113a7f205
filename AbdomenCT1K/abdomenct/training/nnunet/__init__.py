"""nnU-Net's planning, preprocessing and trainers."""
