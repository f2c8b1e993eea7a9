"""Lightning segmentation model scored with pixel-wise AUROC."""

import argparse

import lightning as L
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import BinaryAUROC

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)


class Segmenter(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = nn.Conv2d(1, 1, 3, padding=1)
        self.val_auroc = BinaryAUROC()

    def training_step(self, batch, index):
        return nn.functional.binary_cross_entropy_with_logits(self.net(batch[0]), batch[1].float())

    def validation_step(self, batch, index):
        scores = self.net(batch[0]).sigmoid()  # allocates
        self.val_auroc.update(scores, (batch[1] > 0).long())  # allocates # keeps

    def on_validation_epoch_end(self):
        score = self.val_auroc.compute().item()
        if args.fixed:
            self.val_auroc.reset()
        print(f"epoch {self.current_epoch} auroc {score:.3f}")

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.05)


images = torch.randn(160, 1, 32, 32)
loader = DataLoader(TensorDataset(images, images > 0.5), batch_size=32)
trainer = L.Trainer(
    max_epochs=args.epochs,
    accelerator=args.device,
    devices=1,
    logger=False,
    num_sanity_val_steps=0,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(Segmenter(), loader, loader)
