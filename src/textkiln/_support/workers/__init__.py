"""The one executor: long-lived workers in local processes or on Ray. Start at `pool`."""
