import json

from tests.support import ROOT, crsd


def test_the_shipped_file_is_valid():
    done = crsd("check-config", ROOT / "config" / "crsd.toml")
    assert (done.returncode, done.stderr) == (0, "")
    assert "is valid: cluster default, mode advise" in done.stdout


def test_json_has_the_settings_in_force(tmp_path):
    (tmp_path / "crsd.toml").write_text('[limits]\r\ncooldown = "2H"\r\n', "utf-16")
    result = json.loads(crsd("check-config", "--config", tmp_path / "crsd.toml", "--json").stdout)
    assert result["valid"]
    assert (result["settings"]["limits"]["cooldown"], result["settings"]["limits"]["backoff"]) == (7200, 300)


def test_a_mistake_is_one_line_with_file_key_and_fix(tmp_path):
    (tmp_path / "crsd.toml").write_text("[limits]\nbackoff = 300\n")
    done = crsd("check-config", "crsd.toml", "--json", cwd=tmp_path)
    cause = 'crsd.toml: limits.backoff: a duration needs its unit: write "300s", for example'
    assert (done.returncode, done.stderr, json.loads(done.stdout)) == (2, f"crsd: {cause}\n", {"error": cause})


def test_a_key_cannot_act_on_the_terminal(tmp_path):
    (tmp_path / "crsd.toml").write_text('"\\u001b[2J" = 1\n')
    done = crsd("check-config", tmp_path / "crsd.toml")
    assert done.returncode == 2
    assert "\\x1b[2J" in done.stderr
