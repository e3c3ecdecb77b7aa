"""What protects a site.

`noise` is differential privacy's, which `rows` puts on summaries and `updates` on weights. A site
holds a run to its `policy`, and counts what it has spent in its `budget` and `ledger`.
"""
