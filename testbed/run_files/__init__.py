"""What a run keeps on disk: its folder, progress, checkpoints and weights."""
