"""Differentiable channel models fitted to sent and received samples."""
