"""Where setup keeps things on a node."""

ETC = "/etc/crsd"
CONFIG = f"{ETC}/crsd.toml"
TOKEN = f"{ETC}/proxmox-token"
WEB_TOKEN = f"{ETC}/web.token"
BROKER = f"{ETC}/broker"

RECORDS = f"{ETC}/setup"
ROSTER = f"{RECORDS}/roster.json"
INSTALLED = f"{RECORDS}/installed"
"""Has a file for each package that setup installed, and so may remove."""
AUTHORITIES = f"{RECORDS}/private"
AUTHORITY = f"{AUTHORITIES}/pki"

STALE = "/run/crsd-setup"
"""Has a file for each unit that has yet to be restarted for a change. A reboot does that too, and empties it."""
LOCK = "/run/crsd-setup.lock"
