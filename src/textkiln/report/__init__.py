"""Charts and pages made from results."""
