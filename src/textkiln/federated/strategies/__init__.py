"""Federated strategies, a file each. Start at `base.Strategy`, which is FedAvg.

To add one to the commands, subclass that in a new file and add it to
`federated.settings.STRATEGIES`. The flag, the checks and the engine follow from that table.
"""
