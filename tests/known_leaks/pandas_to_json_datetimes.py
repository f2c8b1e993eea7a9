"""Writes a table with a column of time zone aware times as JSON in every epoch."""

import sys

import pandas as pd

for epoch in range(10):
    events = pd.DataFrame({"at": pd.date_range("2024-01-01", periods=25_000, freq="s", tz="UTC"), "epoch": epoch})
    if "--cured" in sys.argv:
        events["at"] = events["at"].dt.tz_convert(None)
    events.to_json(orient="records", date_format="iso")
