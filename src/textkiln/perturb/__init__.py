"""Seeded changes to a text that keep its meaning; shared by training and the audit."""
