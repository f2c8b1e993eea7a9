"""Tiny GPT-2 under the Hugging Face Trainer, with batch-wise evaluation metrics."""

import argparse
import tempfile

import torch
from transformers import GPT2Config, GPT2LMHeadModel, PrinterCallback, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=8)
parser.add_argument("--device", default="cpu")
parser.add_argument("--fixed", action="store_true")
args = parser.parse_args()
torch.manual_seed(0)


class TokenAccuracy:
    def __init__(self):
        self.batches = []

    def __call__(self, prediction, compute_result):
        self.batches.append((prediction.predictions, prediction.label_ids))  # keeps
        if not compute_result:
            return {}
        hits = [(p[:, :-1].argmax(-1) == t[:, 1:]).float().mean().item() for p, t in self.batches]
        if args.fixed:
            self.batches.clear()
        print(f"epoch {trainer.state.epoch:.0f} accuracy {sum(hits) / len(hits):.4f}")
        return {"accuracy": sum(hits) / len(hits)}


def corpus(size):
    return [{"input_ids": ids, "labels": ids} for ids in torch.randint(0, 1000, (size, 32))]


config = GPT2Config(
    vocab_size=1000, n_positions=32, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0, use_cache=False
)
with tempfile.TemporaryDirectory() as folder:
    options = TrainingArguments(
        folder,
        num_train_epochs=args.epochs,
        eval_strategy="epoch",
        save_strategy="no",
        logging_strategy="no",
        batch_eval_metrics=True,
        use_cpu=args.device == "cpu",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Trainer(
        GPT2LMHeadModel(config),
        options,
        train_dataset=corpus(32),
        eval_dataset=corpus(48),
        compute_metrics=TokenAccuracy(),
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()  # allocates
