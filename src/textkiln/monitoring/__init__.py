"""How a model fares on real traffic that has no labels. Start at `monitor`."""
