"""What a site computes, and how the totals are used; a file each. Each is a `stage.Stage`.

To add one, copy `count` and list it in its task's `STAGES`.
"""
