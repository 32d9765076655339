"""Times gpuc beside other runtimes. README.md gives the method."""
