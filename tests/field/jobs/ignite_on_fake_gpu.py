"""PyTorch-Ignite's own trainer and evaluator, with a schedule and a running average, on the stand-in GPU."""

# packages: ignite
# arrays: torch
# device: cuda
import torch
from ignite.engine import Events, create_supervised_evaluator, create_supervised_trainer
from ignite.handlers import LinearCyclicalScheduler, Timer
from ignite.metrics import Loss, RunningAverage
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from window import main_work

model = nn.Sequential(nn.Linear(512, 1024), nn.ReLU(), nn.Linear(1024, 8)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
train, check = (DataLoader(TensorDataset(torch.randn(rows, 512), torch.randn(rows, 8)), 64) for rows in (2560, 256))
trainer = create_supervised_trainer(model, optimizer, nn.MSELoss(), device="cuda")
evaluator = create_supervised_evaluator(model, {"loss": Loss(nn.MSELoss())}, device="cuda")
trainer.add_event_handler(Events.ITERATION_STARTED, LinearCyclicalScheduler(optimizer, "lr", 0.01, 0.001, 40))
trainer.add_event_handler(Events.EPOCH_COMPLETED, lambda: evaluator.run(check))
RunningAverage(output_transform=float).attach(trainer, "average")
Timer().attach(trainer)
with main_work():
    trainer.run(train, max_epochs=30)
