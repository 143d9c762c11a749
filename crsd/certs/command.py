"""The command `crsd-certs`."""

import getopt
import re
import sys
from pathlib import Path

from crsd.certs.access import access_list
from crsd.certs.authority import DEFAULT_DAYS, PREFIXES, Authority
from crsd.model.errors import InputError, UnavailableError
from crsd.model.words.text import printable

USAGE = """\
Usage: crsd-certs [-d FOLDER] [-t DAYS] COMMAND NAME...

  broker HOST...       the broker's certificate, for each name or address by which clients reach it
  agent NODE...        an agent's certificate for each node
  leader NODE...       a leader candidate's certificate for each node
  operator NAME...     an operator's certificate for each person
  viewer NAME...       a certificate that may ask, but not give orders, for each person or script
  revoke IDENTITY...   revoke every certificate made so far for NODE, leader-NODE, operator-NAME or viewer@NAME
  acl CLUSTER NODE...  print Mosquitto's access list for a cluster with leader candidates on these nodes

  -d FOLDER  where the authority and its certificates are kept [default: crsd-pki]
  -t DAYS    how long new certificates last [default: 3650]

Copy what is in FOLDER/broker to /etc/mosquitto/crsd, and what is in FOLDER/nodes/NODE, FOLDER/operators/NAME or
FOLDER/viewers/NAME to /etc/crsd. Keep FOLDER/authority to yourself: it can make any identity.
"""


def main() -> int:
    """The exit status: 2 for wrong arguments, 1 for files that cannot be read or written."""
    try:
        pairs, words = getopt.getopt(sys.argv[1:], "d:t:h", ["help"])
        options = dict(pairs)
        if "-h" in options or "--help" in options:
            sys.stdout.write(USAGE)
        elif len(words) < 2:
            sys.stderr.write(USAGE)
            return 2
        else:
            authority = Authority(Path(options.get("-d", "crsd-pki")))
            _run(authority, _days(options.get("-t", str(DEFAULT_DAYS))), words[0], words[1:])
    except getopt.GetoptError as error:
        sys.stderr.write(f"crsd-certs: {printable(error)}\n{USAGE}")
        return 2
    except (InputError, UnavailableError, OSError) as error:
        print(f"crsd-certs: {printable(error)}", file=sys.stderr)
        return 2 if isinstance(error, InputError) and not error.file else 1
    return 0


def _days(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,4}", text):
        raise InputError(f"-t takes a number of days from 1 to 99999, not '{text}'")
    return int(text)


def _run(authority: Authority, days: int, command: str, names: list[str]) -> None:
    if command == "broker":
        print(authority.issue_broker(names, days))
    elif command in PREFIXES:
        print(*authority.issue_clients(command, names, days), sep="\n")
    elif command == "revoke":
        print(authority.revoke(names))
    elif command != "acl":
        raise InputError(f"there is no command '{command}': see crsd-certs -h")
    elif len(names) < 2:
        raise InputError("acl takes the name of the cluster, then each node that runs a leader candidate")
    else:
        sys.stdout.write(access_list(names[0], names[1:], authority.viewers()))
