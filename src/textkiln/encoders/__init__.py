"""Texts to unit vectors. Start at `spec.EncoderSpec` and `base.Encoder`."""
