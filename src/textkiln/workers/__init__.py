"""The one executor: long-lived workers in local processes or on a Ray cluster."""
