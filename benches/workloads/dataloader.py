"""Python and numpy augmentation in two forked DataLoader workers, restarted each epoch.

Workers are reaped when an epoch ends, so loop_cpu_seconds includes their time.

usage: dataloader.py [SCALE]
"""

import json
import random

import harness
import numpy as np
import torch
from torch import nn

BATCH = 32


class Augmented(torch.utils.data.Dataset):
    def __init__(self, length):
        self.length = length
        self.images = np.random.default_rng(0).integers(256, size=(64, 96, 96, 3), dtype=np.uint8)
        self.notes = [
            json.dumps({"label": i % 10, "boxes": [[j, j, j + 9, j + 9] for j in range(20)]}) for i in range(64)
        ]

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        rng = random.Random(index)
        note = json.loads(self.notes[index % 64])
        top, left = rng.randrange(40), rng.randrange(40)
        image = np.pad(self.images[index % 64], ((4, 4), (4, 4), (0, 0)), mode="reflect")
        image = image[top : top + 64, left : left + 64].astype(np.float32) / 255
        if rng.random() < 0.5:
            image = image[:, ::-1]
        image = np.clip(image * rng.uniform(0.8, 1.2) + rng.uniform(-0.1, 0.1), 0, 1)
        image = (image - image.mean()) / (image.std() + 1e-6)
        boxes = [np.clip(np.array(box) - (left, top, left, top), 0, 64) for box in note["boxes"]]
        return image.transpose(2, 0, 1).copy(), np.stack(boxes), note["label"]


def main():
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(nn.AvgPool2d(16), nn.Flatten(), nn.Linear(48, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def train(steps):
        loader = torch.utils.data.DataLoader(
            Augmented(steps * BATCH), BATCH, shuffle=True, num_workers=2, multiprocessing_context="fork"
        )
        for images, _boxes, labels in loader:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
        return loss.item()

    harness.run(train, harness.scaled(20), warmup_steps=2)


if __name__ == "__main__":
    main()
