"""Servers under load. Only the server is recorded, and its replay has no client."""
import hashlib
import os
import random
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from glob import glob
from pathlib import Path

from ..case import Case
from ..network import HOST, WRK, await_listener, fetch, free_port, load_with_requests
from ..packages import Package
from ..running import Run, Shell, require

POSTGRES = "/usr/lib/postgresql/*/bin/postgres"

NGINX_CONFIGURATION = """
daemon off;
worker_processes 2;
pid nginx.pid;
error_log stderr notice;
thread_pool default threads=4;
events {{}}
http {{
    access_log access.log;
    client_body_temp_path body;
    fastcgi_temp_path fastcgi;
    proxy_temp_path proxy;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    limit_req_zone $request_id zone=requests:1m rate=1000r/s;
    proxy_cache_path cache keys_zone=pages:1m;
    server {{
        listen {host}:{port};
        location /word {{ return 200 {word}; }}
        location /sent/ {{ alias ./; sendfile on; limit_req zone=requests; }}
        location /pooled/ {{ alias ./; aio threads; }}
        location /cached/ {{
            proxy_pass http://{host}:{port}/sent/;
            proxy_cache pages;
            proxy_cache_valid 1s;
        }}
    }}
}}
"""


def redis(run: Run, threads: int = 1) -> str:
    port = free_port()
    address = ["-h", HOST, "-p", str(port)]
    options = f"--bind {HOST} --port {port} --appendonly yes --enable-debug-command yes"
    server = run.start(["redis-server", *options.split(), "--io-threads", str(threads)])

    def ask(*words: str) -> str:
        return run.call("redis-cli", *address, *words)

    def in_background(command: str) -> None:
        ask(command)
        run.call("redis-benchmark", *address, "-q", "-n", "3000", "-P", "8", "-t", "incr")
        busy = re.compile(r"(in_progress|scheduled):1")
        run.until(lambda: not busy.search(ask("info", "persistence")), f"{command} was over")

    await_listener(run, port)
    ask("debug", "populate", "50000")
    run.call("redis-benchmark", *address, "-q", "-n", "3000", "-c", "20", "-t", "set,get,lpush,sadd,zadd")
    in_background("bgsave")
    in_background("bgrewriteaof")
    answers = re.findall(r"\w+_status:\w+", ask("info", "persistence"))
    answers.append(ask("eval", "local n = 0 for i = 1, 200000 do n = n + i % 7 end return n", "0"))
    answers.append(ask("blpop", "nothing", "0.05") + ask("debug", "reload") + ask("dbsize"))
    answers.append(ask("llen", "mylist") + ask("get", "key:49999") + ask("flushall", "async"))
    ask("shutdown")
    server.succeed()
    return "\n".join(answers)


def postgres_tool(name: str) -> Path:
    return Path(max(glob(POSTGRES))).with_name(name)


def create_database(shell: Shell) -> None:
    shell.call(postgres_tool("initdb"), "--no-sync", "-U", "tester", "data")


def initdb(run: Run) -> str:
    run.start([postgres_tool("initdb"), "--no-sync", "data"]).succeed()
    return "\n".join(sorted(path.name for path in run.folder.glob("data/base/*/*")))


def postgres(run: Run) -> str:
    port = free_port()
    client = {"PGHOST": HOST, "PGPORT": str(port), "PGUSER": "tester", "PGDATABASE": "postgres"}
    run.call("cp", "-a", run.built / "data", "data")
    server = run.start([postgres_tool("postgres"), "-D", "data", "-h", HOST, "-p", str(port), "-k", ""])

    def call(tool: str, *arguments: str) -> str:
        return run.call(postgres_tool(tool), *arguments, env=client)

    def ask(*statements: str) -> str:
        return call("psql", "-qAt", *(f"--command={statement}" for statement in statements))

    run.until(lambda: "ready to accept" in server.errors(), "the server was ready")
    call("pgbench", "--initialize", "--scale=2")
    report = call("pgbench", "--client=4", "--transactions=500")
    answers = re.findall(r"^number of (?:transactions actually|failed).*", report, re.MULTILINE)
    balance = "(select sum(abalance) from pgbench_accounts)"
    answers.append(ask(f"select count(*), sum(delta) = {balance} from pgbench_history"))
    in_parallel = ["set parallel_setup_cost = 0", "set parallel_tuple_cost = 0"]
    join = "select count(*) from pgbench_accounts a join pgbench_accounts b on a.aid = b.aid + 1"
    answers.append(ask(*in_parallel, join, "vacuum analyze", "checkpoint", "select pg_reload_conf()"))
    endless = "do $$ begin loop end loop; exception when query_canceled then end $$"
    answers.append(ask("set statement_timeout = 200", endless, "reset all", "select 'cancelled'"))
    call("pg_ctl", "stop", "-D", "data", "--no-wait")
    server.succeed()
    return "\n".join(answers)


def nginx(run: Run) -> str:
    port = free_port()

    def configure(word: str) -> Path:
        return run.write("nginx.conf", NGINX_CONFIGURATION.format(host=HOST, port=port, word=word))

    run.write("page", "page\n" * 200)
    run.write("large", random.Random(1).randbytes(1 << 20).hex())
    server = run.start(["nginx", "-p", run.folder, "-e", "stderr", "-c", configure("before")])
    await_listener(run, port)
    load_with_requests(run, port, "/sent/page")
    answers = [fetch(port, "/word").decode()]

    master = int((run.folder / "nginx.pid").read_text())
    configure("after")
    os.kill(master, signal.SIGHUP)
    run.until(lambda: server.errors().count("exited with code 0") >= 3, "the old workers had gone")
    answers.append(fetch(port, "/word").decode())
    load_with_requests(run, port, "/cached/page")
    for route in ("sent", "pooled", "cached"):
        answers.append(hashlib.sha256(fetch(port, f"/{route}/large")).hexdigest())
    os.kill(master, signal.SIGUSR1)
    os.kill(master, signal.SIGQUIT)
    server.succeed()
    require("exited on signal" not in server.errors(), "a worker crashed")
    return "\n".join(answers)


def memcached(run: Run) -> str:
    port = free_port()
    server = run.start(["memcached", "-v", "-l", HOST, "-p", str(port), "-t", "4", "--enable-shutdown"])

    def converse(requests: list[str]) -> list[bytes]:
        with socket.create_connection((HOST, port), timeout=60) as link, link.makefile("rb") as replies:
            answers = []
            for request in requests:
                link.sendall(f"{request}\r\n".encode())
                answers.append(replies.readline())
            return answers

    def store(client: int) -> int:
        pairs = [(f"set {client}-{n} 0 0 900\r\n{'x' * 900}", "incr total 1") for n in range(2000)]
        return converse([request for pair in pairs for request in pair]).count(b"STORED\r\n")

    await_listener(run, port)
    converse(["set total 0 0 1\r\n0"])
    with ThreadPoolExecutor(6) as clients:
        stored = list(clients.map(store, range(6)))
    answers = converse(["incr total 0", "flush_all", "get total", "shutdown graceful"])
    server.succeed()
    return f"{stored} {answers}"


REDIS = [Package("redis-server", "redis-server")]
DATABASE = [Package("postgresql", POSTGRES)]
DATABASE_VERSION = ["sh", "-c", f"$(ls {POSTGRES} | tail -1) --version"]

CASES = [
    Case("redis", redis, REDIS, version=["redis-cli", "-v"], quick=True),
    Case("redis-threads", lambda run: redis(run, threads=2), REDIS, version=["redis-cli", "-v"]),
    Case("postgres", postgres, DATABASE, create_database, DATABASE_VERSION),
    Case("initdb", initdb, DATABASE, version=DATABASE_VERSION),
    Case("nginx", nginx, [Package("nginx-light", "nginx"), WRK], version=["nginx", "-v"]),
    Case("memcached", memcached, [Package("memcached", "memcached")], version=["memcached", "-V"]),
]
