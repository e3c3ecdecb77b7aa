"""A plain Lightning script, which gains FGM and P x K batches by the two marked lines."""

import lightning
import torch
from ticket_rows import set_up
from torch.utils.data import DataLoader

from textkiln import PKSampler
from textkiln.integrations.lightning import AdversarialCallback

model, rows, collate, epochs = set_up()


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = model

    def training_step(self, batch, _):
        loss = self.model(**batch).loss
        self.log("train_loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=1e-4)


loader = DataLoader(
    rows,
    batch_sampler=PKSampler(rows, batch_size=16),  # Was: batch_size=16, shuffle=True,
    collate_fn=collate,
)
trainer = lightning.Trainer(
    callbacks=[AdversarialCallback()],  # Was: callbacks=[],
    max_epochs=epochs,
    accumulate_grad_batches=2,
    gradient_clip_val=1.0,
    logger=False,
    enable_checkpointing=False,
)
trainer.fit(Classifier(), loader)
print(f"loss {trainer.callback_metrics['train_loss']:.3f}")
