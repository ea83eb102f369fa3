"""The command line. Heavy imports happen inside each command."""
