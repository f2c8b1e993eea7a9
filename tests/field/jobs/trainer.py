"""transformers' Trainer on a small GPT-2, with a persistent loader worker and an evaluation in each epoch."""

# packages: transformers accelerate
# arrays: torch
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
from window import main_work

torch.manual_seed(0)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(500, (192, 48))]
model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=64, n_head=2, vocab_size=500, bos_token_id=0, eos_token_id=0))
settings = TrainingArguments(
    "results",
    num_train_epochs=10,
    per_device_train_batch_size=8,
    gradient_accumulation_steps=2,
    eval_strategy="epoch",
    save_strategy="no",
    logging_steps=4,
    report_to=[],
    use_cpu=True,
    dataloader_num_workers=1,
    dataloader_persistent_workers=True,
)
trainer = Trainer(model, settings, train_dataset=rows[:160], eval_dataset=rows[160:])
with main_work():
    trainer.train()
