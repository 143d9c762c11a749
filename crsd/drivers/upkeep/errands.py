"""Carries out a roll's errands, through the driver and the root units. Every call may block."""

from dataclasses import replace
from typing import Protocol, runtime_checkable

from crsd.actions import RunErrand
from crsd.drivers.base import Driver, DriverError
from crsd.drivers.upkeep.units import MAINTENANCE, UPDATE, RootUnits
from crsd.model.survey import Survey
from crsd.model.words.text import listed


@runtime_checkable
class HasCeph(Protocol):
    def switch_noout(self, on: bool) -> bool:
        """Set or clear Ceph's flag. False if the hypervisor does not let the agent do that."""


def run_errand(action: RunErrand, driver: Driver, units: RootUnits) -> tuple[Survey | None, str]:
    """The survey after the errand, and what has gone wrong with either."""
    error = ""
    try:
        _carry_out(action, driver, units)
    except DriverError as refusal:
        error = str(refusal)
    try:
        return _survey(driver, units, thorough=action.thorough), error
    except DriverError as refusal:
        return None, error or str(refusal)


def _carry_out(action: RunErrand, driver: Driver, units: RootUnits) -> None:
    match action.errand:
        case "update":
            _update(action.after_run, driver, units)
        case "set-noout" | "clear-noout":
            if not (isinstance(driver, HasCeph) and driver.switch_noout(action.errand == "set-noout")):
                units.request(MAINTENANCE, action.errand)
        case "enter-maintenance" | "leave-maintenance":
            units.request(MAINTENANCE, action.errand)


def _update(after_run: str, driver: Driver, units: RootUnits) -> None:
    """The record of the latest run is on the node's own disk, so no repeated command can start a second."""
    if guests := driver.survey(thorough=False).guests:
        raise DriverError(f"it runs {listed(guests)}")
    latest = units.latest_update()
    if latest.mark == after_run and latest.state != "running":
        units.request(UPDATE, "update")


def _survey(driver: Driver, units: RootUnits, *, thorough: bool) -> Survey:
    survey = driver.survey(thorough=thorough)
    return replace(
        survey,
        faults=(*survey.faults, "it is about to shut down") if units.is_going_down() else survey.faults,
        may_maintain=units.is_allowed(MAINTENANCE),
        may_update=units.is_allowed(UPDATE),
        update=units.latest_update(),
    )
