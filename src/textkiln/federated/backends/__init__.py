"""How a stage's orders reach the sites, and where a run is stored."""
