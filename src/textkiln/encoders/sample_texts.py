"""Unrelated sentences for measuring an encoder without any of the user's data.

Site summaries depend on them.
"""

SAMPLE_TEXTS = (
    "The train to the coast leaves at half past six.",
    "Could you tell me why my payment was refused?",
    "Whisk the eggs until they are pale.",
    "The patient reported mild headaches for two weeks.",
    "What a dreadful film that was!",
    "Parliament postponed the vote on the budget.",
    "My laptop will not connect to the printer.",
    "She scored twice in the second half.",
)
