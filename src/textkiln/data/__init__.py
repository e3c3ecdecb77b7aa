"""Rows as users have them. Start at `tables`."""
