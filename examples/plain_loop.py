"""FGM and P x K batches in a plain PyTorch loop."""

from functools import partial

import torch
from ticket_rows import set_up
from torch.utils.data import DataLoader

from textkiln import FGM, PKSampler

model, rows, collate, epochs = set_up()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

sampler = PKSampler([row["labels"] for row in rows], batch_size=16, samples_per_class=4)
loader = DataLoader(rows, batch_sampler=sampler, collate_fn=collate)
fgm = FGM(model)


def loss_of(batch):
    return model(**batch).loss


for epoch in range(epochs):
    for batch in loader:
        loss = fgm.backward(partial(loss_of, batch))
        optimizer.step()
        optimizer.zero_grad()
    print(f"epoch {epoch + 1}: loss {loss:.3f}")
