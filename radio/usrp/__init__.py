"""USRPs, through UHD."""
