"""Two LDPC decoders: one for gradients, one for counting errors."""
