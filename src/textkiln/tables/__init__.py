"""Reading and writing tables, choosing their columns, and checking their rows."""
