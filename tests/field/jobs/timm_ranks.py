"""A timm model on two ranks, with augmentation in a persistent worker, mixup, a schedule and averaged weights."""

# packages: timm
# arrays: torch
# ranks: 2
import timm.data
import timm.loss
import timm.optim
import timm.scheduler
import timm.utils
import torch
from PIL import Image
from window import main_work


class Photos(torch.utils.data.Dataset):
    augment = timm.data.create_transform(64, is_training=True, auto_augment="rand-m9")

    def __len__(self):
        return 48

    def __getitem__(self, index):
        return self.augment(Image.effect_noise((96, 96), 20 + index).convert("RGB")), index % 4


torch.distributed.init_process_group("gloo")
network = timm.create_model("test_resnet", num_classes=4)
model, averaged = torch.nn.parallel.DistributedDataParallel(network), timm.utils.ModelEmaV3(network)
optimizer = timm.optim.create_optimizer_v2(model, "lamb", lr=0.01)
schedule = timm.scheduler.CosineLRScheduler(optimizer, 100, t_in_epochs=False)
mixup, criterion = timm.data.Mixup(num_classes=4), timm.loss.SoftTargetCrossEntropy()
loader, losses = (
    torch.utils.data.DataLoader(Photos(), 8, num_workers=1, persistent_workers=True),
    timm.utils.AverageMeter(),
)
with main_work():
    for epoch in range(12):
        for batch in loader:
            images, targets = mixup(*batch)
            loss = criterion(model(images), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            averaged.update(network)
            losses.update(timm.utils.reduce_tensor(loss.detach(), 2).item())
            schedule.step_update(losses.count)
torch.distributed.destroy_process_group()
