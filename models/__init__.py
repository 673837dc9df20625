"""The mathematics: decoders, the autoencoder, channel models and one-bit estimators."""
