"""FGM and P x K batches in Lightning."""

import lightning
import torch
from ticket_rows import set_up

from textkiln import PKSampler
from textkiln.integrations.lightning import AdversarialModule, PKDataLoader

model, rows, collate, epochs = set_up()


class Classifier(AdversarialModule):
    def __init__(self):
        super().__init__(accumulate_grad_batches=2, max_grad_norm=1.0)
        self.model = model

    def compute_loss(self, batch):
        return self.model(**batch).loss

    def train_dataloader(self):
        sampler = PKSampler([row["labels"] for row in rows], batch_size=16)
        return PKDataLoader(rows, sampler, collate_fn=collate)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-4)


trainer = lightning.Trainer(max_epochs=epochs, logger=False, enable_checkpointing=False)
trainer.fit(Classifier())
print(f"loss {trainer.callback_metrics['train_loss']:.3f}")
