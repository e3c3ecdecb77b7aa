"""What a row's answer is: one label, or several. Start at `base.Task`; `kinds` lists them."""
