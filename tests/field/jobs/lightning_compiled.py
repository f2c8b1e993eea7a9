"""Lightning with a compiled network, a short last batch, metrics, a CSV logger and checkpoints."""

# packages: lightning torchmetrics
# arrays: torch
import lightning
import torch
import torchmetrics
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from window import main_work


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.compile(nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 10)), backend="aot_eager")
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=10)

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.accuracy(self.net(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


torch.manual_seed(0)
train, check = (DataLoader(TensorDataset(torch.randn(rows, 64), torch.arange(rows) % 10), 32) for rows in (1290, 200))
model = Classifier()
for features, _ in train:
    model.net(features).sum().backward()
    with torch.inference_mode():
        model.net(features.clone())
with main_work():
    lightning.Trainer(max_epochs=25, accelerator="cpu", logger=lightning.pytorch.loggers.CSVLogger("logs")).fit(
        model, train, check
    )
