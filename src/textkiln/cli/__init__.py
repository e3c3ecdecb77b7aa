"""One thin file for each command. Heavy imports wait until a command runs."""
