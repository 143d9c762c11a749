import asyncio
import fcntl
import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from crsd.actions import DropJob, Job
from crsd.daemon.leader import MAX_WORKERS, LeaderDaemon
from crsd.daemon.worker import NICENESS, Worker
from crsd.model.cluster import Cluster, Node
from crsd.model.errors import InputError, UnavailableError
from crsd.protocol.operator import Reply
from tests.support import settings


def result_of(call):
    async def run():
        with closing(Worker(call)) as worker:
            return await worker.result()

    return asyncio.run(run())


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def refuse():
    raise InputError("no such node", place="--drain")


def test_a_worker_gives_way_and_changes_nothing():
    kept = []
    assert result_of(lambda: kept.append(1) or (kept, os.getpriority(os.PRIO_PROCESS, 0))) == ([1], NICENESS)
    assert kept == []


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (refuse, InputError, "--drain: no such node"),
        (lambda: 1 / 0, RuntimeError, "ZeroDivisionError"),
        (lambda: os._exit(9), UnavailableError, "was killed"),
    ],
)
def test_an_error_stands_in_for_the_result(call, kind, text):
    error = result_of(call)
    assert type(error) is kind
    assert text in str(error)


def test_a_worker_does_not_keep_the_daemons_lock(tmp_path):
    with (tmp_path / "lock").open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert result_of(lambda: Path(f"/proc/self/fd/{held.fileno()}").exists()) is False


def test_a_worker_ends_with_a_daemon_that_is_killed():
    code = "import time, crsd.daemon.worker as w; a = w.Worker(lambda: time.sleep(99)); print(a.pid); time.sleep(99)"
    with subprocess.Popen([sys.executable, "-uc", code], stdout=subprocess.PIPE) as daemon:
        pid = int(daemon.stdout.readline())
        assert is_running(pid)
        daemon.kill()
    asyncio.run(until(lambda: not is_running(pid)))


def test_rounds_go_on_beside_endless_questions_which_can_be_dropped(tmp_path):
    def endless():
        (tmp_path / f"{os.getpid()}.pid").touch()
        time.sleep(99)

    def started():
        return [int(path.stem) for path in tmp_path.glob("*.pid")]

    async def run():
        daemon = LeaderDaemon(settings(node="a", state_dir=str(tmp_path)))
        questions = [Job("question", endless, read_only=True) for _ in range(MAX_WORKERS + 2)]
        rounds = []
        for job in questions:
            daemon.perform(job)
        await until(lambda: len(started()) == MAX_WORKERS)
        daemon.perform(Job("round", lambda: rounds.append(1)))
        await until(lambda: rounds)
        assert sum(map(is_running, started())) == MAX_WORKERS
        for job in questions:
            daemon.perform(DropJob(job))
        await until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in started()))

    asyncio.run(run())


def answer_of(tmp_path, call):
    """What the state machine is given for a question."""

    async def run():
        daemon = LeaderDaemon(settings(node="a", state_dir=str(tmp_path)))
        results = []
        daemon.machine.job_done = lambda job, result, now_s: results.append(result) or []
        daemon.perform(Job("question", call, read_only=True))
        await until(lambda: results or daemon.errors)
        return results

    [result] = asyncio.run(run())
    return result


def test_a_large_reply_is_encoded_by_the_worker_and_still_takes_the_leaders_epoch(tmp_path):
    whole = Reply(id="s-1", cluster=Cluster((Node("a", 4, 2**33),), ()))
    answer = answer_of(tmp_path, lambda: whole)
    assert answer.cluster is None
    assert answer.model_copy(update={"epoch": 7}).to_json() == whole.model_copy(update={"epoch": 7}).to_json()


def test_a_question_fails_when_there_is_a_process_for_it_but_no_thread(tmp_path, monkeypatch):
    def no_thread(call):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("crsd.daemon.worker.aside", no_thread)
    assert "can't start new thread" in str(answer_of(tmp_path, lambda: Reply(id="s-1")))
