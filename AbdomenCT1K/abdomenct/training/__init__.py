"""Training nnU-Net: presets, trainers and distillation."""
