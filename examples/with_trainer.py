"""FGM and P x K batches in transformers' Trainer."""

from ticket_rows import set_up
from transformers import TrainingArguments

from textkiln.integrations.trainer import AdversarialTrainer

model, rows, collate, epochs = set_up()
arguments = TrainingArguments(
    "build/trainer-example",
    num_train_epochs=epochs,
    per_device_train_batch_size=16,
    learning_rate=1e-4,
    save_strategy="no",
)
trainer = AdversarialTrainer(model, arguments, collate, rows, samples_per_class=4)
print(f"loss {trainer.train().training_loss:.3f}")
