"""Train a detector head and collect its boxes for a COCO-style report."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)


class Evaluator:
    def __init__(self):
        self.detections = []

    def add(self, boxes):
        for box in boxes.tolist():  # allocates
            self.detections.append({"bbox": box, "score": box[0] * 0.5})  # allocates # keeps

    def summarize(self):
        score = sum(d["score"] for d in self.detections) / len(self.detections)
        if args.fixed:
            self.detections = []
        return score


head = nn.Linear(32, 4).to(args.device)
optimizer = torch.optim.SGD(head.parameters(), lr=0.01)
evaluator = Evaluator()
for epoch in range(args.epochs):
    for _ in range(20):
        boxes = head(torch.randn(400, 32, device=args.device))
        optimizer.zero_grad()
        boxes.pow(2).mean().backward()
        optimizer.step()
        evaluator.add(boxes.detach())
    print(f"epoch {epoch} mean score {evaluator.summarize():.4f}")
