"""Text as a federated task.

Start at `flow`, which makes the model whatever carries the messages. `simulate`, `merge` and
`coordinate` each give it a transport, and `site` is the other end of the last.
"""
