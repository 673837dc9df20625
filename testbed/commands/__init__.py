"""The commands' arguments. Imports wait inside the commands, so that --help answers at once."""
