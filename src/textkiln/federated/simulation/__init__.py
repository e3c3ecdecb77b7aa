"""One data set dealt to simulated sites, and compared with pooling it. Start at `experiment`."""
