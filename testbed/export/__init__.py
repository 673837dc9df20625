"""Results in forms that need none of our code."""
