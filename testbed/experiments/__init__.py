"""What each command measures and computes."""
