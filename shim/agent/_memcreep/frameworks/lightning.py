"""Lightning, whose loops are `while not self.done`."""

LOOPS = {"/loops/fit_loop.py": ("run", "epoch"), "/loops/training_epoch_loop.py": ("run", "step")}
