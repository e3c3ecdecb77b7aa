"""Rows as users have them. `tables` reads and writes them, and `splits` holds some out."""
