"""Any `nn.Module` on any rows as a federated task, with the image models as a ready-made case.

Start at `learner`, or at `site` for the other end. `task` trains, and `simulate` is for Python.
"""
