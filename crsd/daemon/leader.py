"""The leader process: a candidate's state machine, with its slow jobs on a thread and its questions in workers."""

import asyncio
import contextlib
import itertools
import math
import random
import time
from collections.abc import Iterable
from functools import partial

from prometheus_client import Metric

from crsd.actions import Action, AskEtcd, DropJob, Job, Notify
from crsd.daemon.archive.keeper import ArchiveKeeper
from crsd.daemon.metrics.common import daemon_metrics
from crsd.daemon.metrics.leader import leader_metrics, round_histogram
from crsd.daemon.shell import Daemon
from crsd.daemon.store import Store
from crsd.daemon.threads import aside
from crsd.daemon.worker import Worker
from crsd.leader.archive.questions import ARCHIVE_JOB
from crsd.leader.candidate import Leader
from crsd.model.errors import InputError, UnavailableError
from crsd.model.words.units import show_duration
from crsd.protocol.archive import EXCHANGE_SESSION
from crsd.protocol.ledger import Ledger
from crsd.protocol.operator import Reply
from crsd.protocol.topics import Envelope
from crsd.scheduler.state.history import WEEK_S, History
from crsd.settings.schema import Settings
from crsd.transport.clock import now
from crsd.transport.etcd import Etcd
from crsd.transport.notify import send

SAVE_HISTORY_EVERY_S = 900.0
MUTE_S = 60.0
MAX_ETCD_CALLS = 4
FINISH_S = 30.0
MAX_WORKERS = 2
"""Each can grow to the leader's own size. The second keeps a long plan from holding up a short question."""
CLOCK_JUMP_S = 60.0


class LeaderDaemon(Daemon):
    machine: Leader

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, "leader", settings.leader.listen)
        self._history_store = Store(settings.state_dir / "history.db")
        ledger = self.store.load_document(Ledger)
        history = self._history_store.load(History.load) or History()
        self.machine = Leader(settings, ledger, history, random.SystemRandom(), now(), self.store.damage)
        self._archive = ArchiveKeeper(settings.state_dir / "archive.db", self.machine, self.publish)
        self.machine.archive = self._archive
        self._etcd = Etcd(settings) if settings.leader.election == "etcd" else None
        self._etcd_calls = 0
        self._etcd_error = ""
        self._history_error = ""
        self._etcd_failed_s = -math.inf
        self._rounds = round_histogram()
        self._turn = asyncio.Lock()
        self._job: asyncio.Future[object] | None = None
        self._workers = asyncio.Semaphore(MAX_WORKERS)
        self._dropped: dict[Job, asyncio.Event] = {}
        """For each read-only job that has not ended."""
        self._clock_offset_s = time.time() - now()
        self._muted: set[str] = set()
        self._unmute_s = math.inf

    def start(self) -> None:
        self._check_history_date()
        for url in self.settings.mqtt.brokers:
            self.add_link([url], self._filters())
        self.spawn(self._keep_history())
        self.spawn(self._archive.run(self.report_bug))

    def tick(self) -> list[Action]:
        self._mute_floods()
        self._watch_clock()
        with self._contained():
            self._archive.tick(now())
        return self.machine.tick(now(), time.time())

    def receive(self, envelope: Envelope) -> list[Action]:
        if isinstance(envelope.message, Reply):
            self._archive.receive(envelope.sender, envelope.message)
            return []
        return super().receive(envelope)

    async def finish(self) -> None:
        if self._etcd:
            await self._etcd.close()
        await asyncio.wait([aside(partial(self._archive.take, self.machine.balancer.writer.ledger))], timeout=FINISH_S)
        # The history must not be saved while a job is changing it.
        if self._job and not (await asyncio.wait([self._job], timeout=FINISH_S))[0]:
            self.log.warning("history not stored", why="a job did not end, so the last copy stays")
        elif not (await asyncio.wait([aside(self._save_history)], timeout=FINISH_S))[0]:
            self.log.warning("history not stored", why="the disk did not answer, so the last copy stays")

    def reconfigure(self, settings: Settings) -> None:
        self.machine.reconfigure(settings)
        self.settings = settings

    def perform(self, action: Action) -> None:
        match action:
            case Job() if action.name == ARCHIVE_JOB:
                self.spawn(self._ask_archive(action))
            case Job(read_only=True):
                self._dropped[action] = asyncio.Event()
                self.spawn(self._run_until_dropped(action))
            case DropJob(job) if job in self._dropped:
                self._dropped[job].set()
            case Job():
                self.spawn(self._run_job(action))
            case Notify():
                self.spawn(self._notify(action))
            case AskEtcd() if self._etcd and self._etcd_calls < MAX_ETCD_CALLS:
                self._etcd_calls += 1
                self.spawn(self._ask_etcd(self._etcd, action))

    async def _in_turn(self, job: Job) -> object:
        async with self._turn:
            began_s, self._job = now(), aside(job.run)
            await asyncio.wait([self._job])
            if job.name == "round":
                self._rounds.observe(now() - began_s)
            error = self._job.exception()
            if error and not isinstance(error, InputError):
                self.report_bug(error)
            return error or self._job.result()

    async def _run_job(self, job: Job) -> None:
        result = await self._in_turn(job)
        self.handle(lambda: self.machine.job_done(job, result, now()))

    async def _ask_archive(self, job: Job) -> None:
        asking = aside(partial(_packed_result, job))
        await asyncio.wait([asking])
        error = asking.exception()
        if error and not isinstance(error, InputError):
            self.report_bug(error)
        self.handle(lambda: self.machine.job_done(job, error or asking.result(), now()))

    async def _run_until_dropped(self, job: Job) -> None:
        work = asyncio.create_task(self._in_worker(job))
        dropped = asyncio.create_task(self._dropped[job].wait())
        try:
            await asyncio.wait([work, dropped], return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                self.handle(lambda: self.machine.job_done(job, work.exception() or work.result(), now()))
        finally:
            del self._dropped[job]
            work.cancel()
            dropped.cancel()

    async def _in_worker(self, job: Job) -> object:
        async with self._workers:
            try:
                # The copy is taken between two jobs, when the history and the planner are whole.
                async with self._turn:
                    worker = Worker(partial(_packed_result, job))
            except OSError as error:
                return UnavailableError(f"it cannot start a process: {error.strerror}")
            with contextlib.closing(worker):
                result = await worker.result()
        if isinstance(result, Exception) and not isinstance(result, InputError | UnavailableError):
            self.report_bug(result)
        return result

    def _check_history_date(self) -> None:
        recorded_s = self.machine.balancer.history.recorded_s
        if recorded_s is None:
            return
        age_s = time.time() - recorded_s
        if age_s < -CLOCK_JUMP_S:
            self.log.warning("the clock is behind the stored history, which is kept", by=show_duration(-age_s))
        elif age_s > WEEK_S:
            self.log.warning(
                "the stored history is too old to use, unless the clock is wrong", age=show_duration(age_s)
            )

    def _watch_clock(self) -> None:
        offset_s = time.time() - now()
        jump_s = offset_s - self._clock_offset_s
        self._clock_offset_s = offset_s
        if abs(jump_s) > CLOCK_JUMP_S:
            direction = "forward" if jump_s > 0 else "back"
            self.log.warning(
                "the clock jumped; the history is kept", direction=direction, by=show_duration(abs(jump_s))
            )

    async def _keep_history(self) -> None:
        while True:
            await asyncio.sleep(SAVE_HISTORY_EVERY_S)
            await self._in_turn(Job("save", self._save_history))

    def _save_history(self) -> None:
        self._history_error = self._history_store.save(self.machine.balancer.history.dump())
        if self._history_error:
            self.log.warning("history not stored", why=self._history_error)

    async def _notify(self, sent: Notify) -> None:
        message = sent.notification
        error = await aside(partial(send, self.settings, sent.endpoint, message.level, message.title, message.body))
        self.handle(lambda: self.machine.notified(sent, error, now()))

    async def _ask_etcd(self, etcd: Etcd, call: AskEtcd) -> None:
        try:
            grant = await etcd.ask(call)
        except UnavailableError as error:
            if not self._etcd_error:
                self.log.warning("waiting for etcd", why=str(error))
            self._etcd_error = f"etcd does not answer: {error}"
            self._etcd_failed_s = now()
        else:
            if self._etcd_error:
                self.log.info("etcd answers")
            self._etcd_error = ""
            self.handle(partial(self.machine.etcd_answered, call, grant, now()))
        finally:
            self._etcd_calls -= 1

    def _filters(self) -> list[str]:
        nodes = [self.topics.from_sender("node")]
        if self._muted:
            each = (self.topics.from_sender("node", node) for node in self.machine.receiver.agents)
            nodes = [topic for topic in each if topic.split("/")[-2] not in self._muted]
        exchange = self.topics.for_operator(self.machine.identity, EXCHANGE_SESSION)
        return [*self.topics.for_candidate(), *exchange, self.topics.from_sender("operator"), *nodes]

    def _mute_floods(self) -> None:
        """Stop listening to a node that floods us, so that the broker spares our connection its messages."""
        flooding = {sender for role, sender in self.inbox.flooding if role == "node"} - self._muted
        self.inbox.flooding.clear()
        if flooding:
            self.log.warning("node muted for flooding", nodes=sorted(flooding)[:20], for_s=MUTE_S)
            self._muted = self._muted | flooding
            self._unmute_s = min(self._unmute_s, now() + MUTE_S)
        elif now() >= self._unmute_s:
            self._muted, self._unmute_s = set(), math.inf
        else:
            return
        for link in self.links:
            link.listen(self._filters())

    def health_errors(self) -> list[str]:
        # A standby that receives heartbeats asks etcd nothing, so an old failure says nothing about now.
        etcd = self._etcd_error if now() < self._etcd_failed_s + self.settings.leader.lease else ""
        return super().health_errors() + [why for why in (etcd, self.machine.replica.error) if why]

    @property
    def mode(self) -> str:
        return self.machine.settings.balancer.mode

    def summary(self) -> str:
        state = self.machine.term_state(now())
        return f"leading in mode {self.mode}, epoch {state.term.epoch}" if state else "standing by"

    def metrics(self) -> Iterable[Metric]:
        common = list(
            daemon_metrics(self, self.machine.replica.error or self._history_error or self._archive.file.error)
        )
        return itertools.chain(common, self._rounds.collect(), leader_metrics(self.machine, now(), time.time()))


def _packed_result(job: Job) -> object:
    """Unpickling and encoding a snapshot of 50,000 guests would take the daemon a second."""
    result = job.run()
    return result.packed() if isinstance(result, Reply) else result
