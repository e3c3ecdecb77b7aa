"""Group unlabelled texts by what they are about, and name the groups. Start at `finding`."""
