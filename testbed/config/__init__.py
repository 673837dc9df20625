"""The settings: their types, how they are read, and the pages made from them."""
