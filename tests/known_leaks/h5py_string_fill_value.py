"""Asks a dataset of strings for its fill value many times."""

import sys
import tempfile

import h5py

with tempfile.TemporaryDirectory() as folder, h5py.File(f"{folder}/captions.h5", "w") as file:
    captions = file.create_dataset("captions", (10,), h5py.string_dtype(), fillvalue="missing " * 250)
    missing = captions.fillvalue
    for epoch in range(10):
        for _ in range(1000):
            if "--cured" not in sys.argv:
                missing = captions.fillvalue
        print(epoch, len(missing))
