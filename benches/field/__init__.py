"""The benchmark of accuracy: a new leak for every seed, in real libraries at work. `scripts/field` runs it."""
