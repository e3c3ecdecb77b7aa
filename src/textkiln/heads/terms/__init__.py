"""The features that a head's terms can weigh, a kind a file. Start at `base.Features`."""
