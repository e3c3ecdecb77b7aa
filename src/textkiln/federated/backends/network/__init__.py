"""A run across machines.

Start at `coordinator`, or at `client` for a site. `flower` carries their messages, and
`credentials` says who is let in.
"""
