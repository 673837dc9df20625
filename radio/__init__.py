"""From bits to samples and back."""
