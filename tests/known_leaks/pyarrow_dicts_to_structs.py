"""Converts many small batches of records to Arrow."""

import pyarrow as pa

record = {f"feature_{index}": 0.5 for index in range(20)}
kind = pa.struct([(name, pa.float64()) for name in record])
for epoch in range(10):
    for _ in range(2000):
        pa.array([record, record], kind)
    print(epoch)
