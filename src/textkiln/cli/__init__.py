"""A file for each command, which parses, calls one function and prints. Start at `commands`.

Heavy imports wait until a command runs.
"""
