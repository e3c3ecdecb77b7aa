"""Texts to unit vectors. Start at `base.Encoder`, which `transformer` and `exported` implement."""
