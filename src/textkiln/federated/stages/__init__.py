"""What a site computes, and how the totals are used."""
