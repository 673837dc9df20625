"""Error rates against SNR, for several setups side by side."""
