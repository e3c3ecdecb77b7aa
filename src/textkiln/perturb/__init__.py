"""Seeded changes to a text that keep its meaning, for training and audits. Start at `families`."""
