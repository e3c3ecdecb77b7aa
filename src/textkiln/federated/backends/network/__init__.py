"""Any federated task across machines; it knows nothing of text.

Start at `coordinator.run` or `site.client`. They exchange `messages`, which `flower` carries.
`credentials` says who is let in.
"""
