"""docs/reference/monitoring.md lists exactly the metrics, log events and alerts that exist."""

import ast
import re

from crsd.daemon.metrics.leader import round_histogram
from tests.support import ROOT

MANUAL = (ROOT / "docs/reference/monitoring.md").read_text()
LEVELS = ("debug", "info", "warning", "error")


def documented(heading):
    """The code spans in the first two cells of each table row in one section."""
    section = re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", MANUAL, re.MULTILINE | re.DOTALL)[1]
    rows = (line.split("|")[1:3] for line in section.splitlines() if line.startswith("| `"))
    return [[re.findall(r"`([^`]+)`", cell) for cell in row] for row in rows]


def calls(*folders):
    for file in (file for folder in folders for file in (ROOT / "crsd" / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call):
                yield ast.unparse(node.func), node.args


def patterns(node):
    """Regular expressions for the texts that an expression can give; none for a bare variable."""
    match node:
        case ast.Constant(value=str(text)):
            return [re.escape(text)]
        case ast.IfExp():
            return patterns(node.body) + patterns(node.orelse)
        case ast.FormattedValue():
            return patterns(node.value) or [r"\w+"]
        case ast.JoinedStr():
            made = [""]
            for part in node.values:
                made = [start + rest for start in made for rest in patterns(part)]
            return made
    return []


def test_every_metric_is_listed_with_its_labels():
    made = {family.name: [] for family in round_histogram().collect()}
    for function, arguments in calls("daemon"):
        if function in ("gauge", "counter"):
            name = f"crsd_{arguments[0].value}{'_total' if function == 'counter' else ''}"
            made[name] = [label.value for label in arguments[3:]]
    assert {name: labels for (name,), labels in documented("Metrics")} == made


def test_every_log_event_is_listed():
    logged = set()
    for function, arguments in calls("agent", "leader", "transport", "daemon", "web"):
        if re.search(r"(^log|out\.log|LogLine)$", function) and len(arguments) > 1:
            logged.update(patterns(arguments[1]))
        elif re.search(rf"\blog\.({'|'.join(LEVELS)})$", function):
            logged.update(patterns(arguments[0]))
    listed = [event for events, _ in documented("Logs") for event in events]
    assert [pattern for pattern in logged if not any(re.fullmatch(pattern, event) for event in listed)] == []
    assert [event for event in listed if not any(re.fullmatch(pattern, event) for pattern in logged)] == []


def test_every_alert_is_listed():
    alerts = re.findall(r"- alert: (\w+)", (ROOT / "config/prometheus/alerts.yml").read_text())
    assert [name for (name,), _ in documented("Alerts")] == alerts
