"""The commands. Each imports what is slow only when it runs, so that `--help` answers at once."""
