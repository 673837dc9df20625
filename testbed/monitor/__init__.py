"""A live page of a station or a run."""
