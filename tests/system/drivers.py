"""Talking to a libvirt driver in the lab."""

import time
import uuid

from crsd.model.hypervisor import MigrationSpec


def move(name, target, state="running"):
    return MigrationSpec(str(uuid.uuid4()), f"vm:{name}", target, state, time.time())


def guest(driver, name):
    return next((guest for guest in driver.sample().guests if guest.name == name), None)
