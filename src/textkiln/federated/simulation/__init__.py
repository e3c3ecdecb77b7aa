"""Every site played on this machine or on Ray. Start at `api.simulate`, or at `experiment`."""
