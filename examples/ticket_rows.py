"""The sample tickets, tokenised, and a stock classifier for them. The text examples share this."""

import argparse
import csv
from pathlib import Path

from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding


def set_up():
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()

    with (Path(__file__).parent / "tickets" / "train.csv").open(encoding="utf-8") as file:
        tickets = list(csv.DictReader(file))
    names = sorted({ticket["label"] for ticket in tickets})
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    rows = [{**tokenizer(t["text"]), "labels": names.index(t["label"])} for t in tickets]
    model = AutoModelForSequenceClassification.from_pretrained(options.model, num_labels=len(names))
    return model.train(), rows, DataCollatorWithPadding(tokenizer), options.epochs
