"""For cases whose client is outside the recording, on loopback."""
import re
import socket
import urllib.request

from .packages import Package
from .running import Run, require

HOST = "127.0.0.1"
WRK = Package("wrk", "wrk")


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def await_listener(run: Run, port: int) -> None:
    def accepts() -> bool:
        with socket.socket() as client:
            return client.connect_ex((HOST, port)) == 0

    run.until(accepts, "the server listened")


def fetch(port: int, path: str) -> bytes:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with without_proxy.open(f"http://{HOST}:{port}{path}", timeout=60) as response:
        return bytes(response.read())


def load_with_requests(run: Run, port: int, path: str) -> None:
    url = f"http://{HOST}:{port}{path}"
    report = run.call("wrk", "-t1", "-c32", "-d2s", "--timeout", "10s", url)
    require(re.search(r"\b[1-9]\d* requests in", report), "the server answered no request")
    require("Socket errors" not in report and "Non-2xx" not in report, "some requests failed")
