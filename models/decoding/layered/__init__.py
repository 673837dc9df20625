"""The layered decoder's compiled kernel, and a plain reference for it."""
