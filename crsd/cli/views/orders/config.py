"""The settings in force, for people."""

from datetime import datetime

from rich.console import RenderableType
from rich.text import Text

from crsd.cli.views.layout import Rows, cell
from crsd.client.config import SettingsResult, ShownSetting
from crsd.settings.cluster.values import show_value

_STYLES = {"default": "dim", "file": "", "cluster": "bold"}


def settings_view(result: SettingsResult) -> RenderableType:
    rows = [
        (cell(own.key), cell(show_value(own.value), _STYLES[own.source]), _origin(own, result.leader))
        for own in result.settings
    ]
    return Rows(rows, ("Key", "Value", "From"), indent=0) if rows else "Nothing is set there."


def _origin(setting: ShownSetting, leader: str) -> Text:
    if setting.since is None:
        return cell("the default", "dim") if setting.source == "default" else cell(f"the file on {leader}")
    text = f"set by {setting.by} on {datetime.fromisoformat(setting.since).astimezone():%Y-%m-%d %H:%M}"
    text += f" ({setting.reason})" if setting.reason else ""
    return cell(text if setting.file_value is None else f"{text}; the file has {show_value(setting.file_value)}")
