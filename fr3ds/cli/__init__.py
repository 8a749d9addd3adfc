"""The command line: options in, tables out. Heavy imports stay inside the commands."""
