"""A pretend training loop that needs no framework, and leaks."""

from array import array
from typing import Dict, List


def predict(weight: float) -> "array[float]":
    return array("f", [weight]) * 250_000


def main() -> None:
    history: Dict[str, List[object]] = {"loss": [], "outputs": []}
    weight = 0.0
    for epoch in range(8):
        for _ in range(4):
            outputs = predict(weight)
            error = outputs[0] - 3
            weight -= 0.1 * error
            history["loss"].append(error**2)
            history["outputs"].append(outputs)
        print(f"epoch {epoch}  loss {error**2:.3f}")


main()
