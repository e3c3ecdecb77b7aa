"""A file for each command, which parses, calls one function and prints. Start at `app`.

Heavy imports wait until a command runs.
"""
