"""The command line: options in, library calls, printing."""
