"""The coordinator's side. Start at `run`; `replies` checks what `sites` collects."""
