"""`testbed inspect`: a first look at a recording."""
