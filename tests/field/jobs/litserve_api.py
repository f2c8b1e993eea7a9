"""A LitServe model server, with its API process and its inference worker, and a client that stops it."""

# packages: litserve
# arrays: torch
import json
import os
import signal
import threading
import time
import urllib.request

import litserve
import torch
from window import main_work


class Embedder(litserve.LitAPI):
    def setup(self, device):
        self.model = torch.nn.Sequential(torch.nn.Linear(64, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 32))

    def decode_request(self, request):
        return torch.tensor(request["features"])

    def predict(self, features):
        with torch.inference_mode():
            return {"embedding": self.model(features).tolist()}


def client():
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    body, kind = json.dumps({"features": [0.5] * 64}).encode(), {"Content-Type": "application/json"}
    while True:
        try:
            opener.open("http://127.0.0.1:8000/health").read()
            break
        except OSError:
            time.sleep(1)
    with main_work():
        for _ in range(400):
            opener.open(urllib.request.Request("http://127.0.0.1:8000/predict", body, kind)).read()
            time.sleep(0.02)
    os.kill(os.getpid(), signal.SIGINT)


if __name__ == "__main__":
    threading.Thread(target=client, daemon=True).start()
    litserve.LitServer(Embedder(), accelerator="cpu").run(
        "127.0.0.1", 8000, generate_client_file=False, log_level="error"
    )
