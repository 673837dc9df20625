"""The chain around the three replaceable parts: mapper, shaper and receiver. It needs no torch."""
