"""When a migration has gone on for too long."""

from crsd.drivers.libvirt.domain import DomainJob
from crsd.model.words.units import show_duration
from crsd.settings.schema import AgentSettings


class JobLimits:
    """Follows one job by its own clock, which a restart of the agent does not disturb."""

    def __init__(self, settings: AgentSettings) -> None:
        self._timeout_s = settings.migration.timeout
        self._max_throttle_s = settings.libvirt.max_throttle
        self._last_at_full_speed_s = 0.0
        self._slowed = False

    @property
    def timed_out(self) -> str:
        """The reason for aborting a job at its time limit."""
        return f"aborted after {show_duration(self._timeout_s)} (agent.migration.timeout)"

    def overrun(self, job: DomainJob) -> str:
        """Why the job must be aborted, or ''. A guest counts as slowed since it was last seen not to be."""
        self._slowed = self._slowed or job.throttle > 0
        if not self._slowed:
            self._last_at_full_speed_s = job.elapsed_s
        if job.throttle and job.elapsed_s - self._last_at_full_speed_s > self._max_throttle_s:
            return (
                f"aborted: the guest changes its memory faster than that is copied, even slowed by {job.throttle}%,"
                f" and may be slowed for only {show_duration(self._max_throttle_s)} (agent.libvirt.max_throttle)"
            )
        return self.timed_out if job.elapsed_s > self._timeout_s else ""
