"""One module for each command. Each imports what it needs only when it runs, which keeps `--help` quick."""
