"""Texts to unit vectors. Start at `base.Encoder`, then `transformer`, `exported` and `pair`."""
