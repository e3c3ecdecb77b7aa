"""Federate a Hugging Face classifier on rows that are dicts. Only its LoRA adapters travel."""

import argparse
import csv
from pathlib import Path

import torch
from datasets import Dataset
from transformers import AutoModelForSequenceClassification, AutoTokenizer, DataCollatorWithPadding

from textkiln.federated import simulate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--rounds", type=int, default=10)
options = parser.parse_args()


def read(name):
    with (Path(__file__).parent / "tickets" / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def encoded(rows):
    return Dataset.from_list(
        [{**tokenizer(row["text"]), "label": classes.index(row["label"])} for row in rows]
    )


train, tokenizer = read("train.csv"), AutoTokenizer.from_pretrained(options.model)
classes, sites = (sorted({row[column] for row in train}) for column in ("label", "site"))
torch.manual_seed(0)
model = AutoModelForSequenceClassification.from_pretrained(options.model, num_labels=len(classes))
result = simulate(
    model,
    {site: encoded([row for row in train if row["site"] == site]) for site in sites},
    test=encoded(read("test.csv")),
    collate_fn=DataCollatorWithPadding(tokenizer),
    optimizer=torch.optim.AdamW,
    lora=8,
    rounds=options.rounds,
    workers=1,
    on_round=lambda record: print(f"round {record['round']}: accuracy {record['accuracy']:.1%}"),
)
share = result.history[-1]["bytes_up"] / len(sites) / (4 * model.num_parameters())
print(f"A site sends {share:.1%} of the model in a round.")
