"""Pressure in the cost model: as load that a node's use does not show."""

from collections.abc import Sequence

import numpy as np

from crsd.model.resources import Use, pressed
from crsd.scheduler.state.arrays import Reals
from crsd.scheduler.state.usage import UsageModel
from crsd.settings.schema import SteadySettings


def hidden_shares(usage: UsageModel, nodes: Sequence[str], present: Reals, settings: SteadySettings) -> Reals:
    """[node, resource] What to add to these shares, so that a node under pressure is as far above the usual threshold
    as it is above its own. Configured sizes say nothing of pressure."""
    hidden = np.zeros_like(present)
    high = settings.thresholds.balancing(usage.resources)
    for place, name in enumerate(nodes if usage.usage == "dynamic" else ()):
        if pressure := usage.nodes[name].pressure:
            scarce = pressed(pressure, Use(*present[place].tolist()), settings.pressure_high, usage.resources)
            hidden[place] = np.subtract(high, high.under_pressure(scarce))
    return hidden
