"""Model-written texts that fit none of the sample tickets' classes."""

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
OFF_TOPIC = [
    "Who painted the ceiling of that chapel?",
    "How long should lentils soak?",
    "My cat sleeps on the radiator all day.",
    "Is it going to snow in the mountains tomorrow?",
    "Tell me a joke about penguins",
    "The tomatoes have blight again this year.",
    "Which planet has the most moons?",
    "We walked along the river after lunch.",
    "How many players are there in a rugby team?",
    "good morning sunshine",
    "The violins came in a bar too early.",
    "What is the square root of eighty-one?",
    "Are you a vegetarian?",
    "Volcanoes form where plates meet.",
    "My knee hurts when I climb stairs.",
    "Translate butterfly into Italian",
    "The election was closer than anyone expected.",
    "Do owls migrate in winter?",
    "He knitted a scarf for his grandmother.",
    "Where did the Romans get their salt?",
]
