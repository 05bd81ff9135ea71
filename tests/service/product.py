"""The installed command in processes of its own, and `up` as its users reach it."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.service.homes import wait_for

PROGRAM = Path(sys.executable).with_name("ascend-assets")

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def run(*args, **keywords):
    command = [PROGRAM, *map(str, args)]
    return subprocess.run(command, capture_output=True, text=True, timeout=1200, **keywords)


@contextlib.contextmanager
def started(command, log, **keywords):
    """A process that is killed at the end of the block, with all that it has started."""
    with log.open("w") as output:
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=output, **keywords)
    try:
        yield process
    finally:
        if process.poll() is None:
            kill_all([process, *process.children(recursive=True)])
        process.wait()


def kill_all(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def have_ended(processes):
    def has_ended(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def fetch(url, body=None):
    request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
    with _DIRECT.open(request, timeout=120) as response:
        return response.read().decode()


def answer(url, path, body=None, **headers):
    """The status and the text, for a path and headers that are sent just as they are given."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=120)
    with contextlib.closing(connection):
        headers = {"Content-Type": "application/json", **headers}
        connection.request("POST" if body else "GET", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def graphql(url, query, **variables):
    body = json.dumps({"query": query, "variables": variables}).encode()
    answer = json.loads(fetch(f"{url}/graphql", body))
    assert "errors" not in answer, answer
    return answer["data"]


@dataclass
class Up:
    process: psutil.Popen
    ui: str
    reports: str

    def runs(self, job="profiling_run"):
        """Each Dagster run's status and tags, newest first."""
        query = """query($job: String!) { runsOrError(filter: {pipelineName: $job}) {
            ... on Runs { results { status tags { key value } } } } }"""
        found = graphql(self.ui, query, job=job)["runsOrError"]["results"]
        return [(run["status"], {tag["key"]: tag["value"] for tag in run["tags"]}) for run in found]

    def statuses(self, job="profiling_run"):
        return [status for status, _ in self.runs(job)]


@contextlib.contextmanager
def up(home, *args, **keywords):
    """Started as a script's `&` does it: with SIGINT ignored."""
    log = home.path.parent / "up.log"
    command = ["sh", "-c", 'trap "" INT; exec "$@"', "sh", PROGRAM, "up", "--home", home.path]
    with started([*command, "--port", 0, *args], log, **keywords) as process:

        def urls():
            assert process.poll() is None, log.read_text()
            return re.search(r"UI: (\S+)\nReports: +(\S+)\n", log.read_text())

        yield Up(process, *wait_for(urls).groups())
