"""aiohttp serves files in a spawned process. Its client is curl, which a shell runs again and again."""

# packages: aiohttp
import multiprocessing
import subprocess
from pathlib import Path

from aiohttp import web
from window import main_work

FETCH = "curl --noproxy '*' -s -o /dev/null http://127.0.0.1:8000/files/weights"


def serve():
    application = web.Application()
    application.router.add_static("/files", "files")
    web.run_app(application, host="127.0.0.1", port=8000)


if __name__ == "__main__":
    Path("files").mkdir()
    Path("files/weights").write_bytes(bytes(1 << 20))
    server = multiprocessing.get_context("spawn").Process(target=serve)
    server.start()
    subprocess.run(f"until {FETCH}; do sleep 0.5; done", shell=True, check=True)
    with main_work():
        subprocess.run(f"for request in $(seq 400); do {FETCH}; sleep 0.01; done", shell=True, check=True)
    server.terminate()
    server.join()
