import base64
import configparser
import json
import netrc
import tomllib
from io import StringIO
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from dotenv import dotenv_values
from support import commit_all, reheard, write

from reheard.sandbox.dummies import file_with_dummies, with_dummies
from reheard.sandbox.run_setup import load_setup
from reheard.traces import Run
from reheard.traces.redaction.redactor import Redactor

SECRET = "zq81Plant3dValue7741xw"
DUMMY = "reheard-dummy-secret"


def dummied(name, text):
    result = file_with_dummies(name, text.encode()).decode()
    assert "Plant3d" not in result
    return result


def test_only_secret_variables_become_dummies():
    kept = {"SORT_KEY": "created_at", "DB_PASSWORD": "test", "USE_AUTH": "1", "SSH_KEY": "/a/id"}
    given = kept | {"STRIPE_KEY": SECRET, "PGPASSWORD": "hunter2", "DB": f"pg://a:{SECRET}@db/x"}
    variables = with_dummies(given, Redactor())
    assert urlsplit(variables.pop("DB")).password == DUMMY
    assert variables == kept | {it: f"reheard-dummy-{it}" for it in ("STRIPE_KEY", "PGPASSWORD")}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_dotenv_file_gets_named_dummies(line_end):
    lines = [
        "\ufeffSORT_KEY=created_at",
        f"export A_TOKEN={SECRET} # prod",
        "B_PASSWORD = 'a # Plant3d'",
        f'C_SECRET="{SECRET}{line_end}Plant3d"  # "two" lines',
        "D_PASSWORD=${A_TOKEN}",
        "# OLD_API_KEY=x9Plant3dQ7z",
        "STRIPE=Vx9Qb2Plant3dLwKd71mP",
    ]
    result = dummied("app/.env.local", line_end.join(lines))
    assert dotenv_values(stream=StringIO(result[1:]), interpolate=False) == {
        "SORT_KEY": "created_at",
        **{name: f"reheard-dummy-{name}" for name in ("A_TOKEN", "B_PASSWORD", "C_SECRET")},
        "D_PASSWORD": "${A_TOKEN}",
        "STRIPE": DUMMY,
    }
    assert result.count("# prod") == result.count('# "two" lines') == 1


def test_settings_still_parse():
    toml = dummied("a.toml", f'api_key = "{SECRET}"\npassword = 20240917\nport = 1')
    assert tomllib.loads(toml) == {"api_key": DUMMY, "password": 11111111, "port": 1}
    ini = configparser.ConfigParser()
    ini.read_string(dummied(".aws/credentials", f"[a]\naws_secret_access_key = {SECRET}\n"))
    assert ini["a"]["aws_secret_access_key"] == DUMMY
    write("netrc", dummied(".netrc", "machine h login me password Plant3d\n"))
    assert netrc.netrc("netrc").hosts["h"][2] == DUMMY
    assert dummied("config/master.key", f"{SECRET}\n") == f"{DUMMY}\n"


def test_a_private_key_stays_base64():
    body = [f"{SECRET}Vx9Qb2/wKd{n}7mPzq+1" for n in range(3)]
    pem = "\n".join(["-----BEGIN PRIVATE KEY-----", *body, "-----END PRIVATE KEY-----", ""])
    key = json.loads(dummied("account.json", json.dumps({"private_key": pem})))["private_key"]
    assert key == dummied("id.pem", pem)
    assert len(base64.b64decode("".join(key.splitlines()[1:-1]), validate=True)) == 90


def test_code_and_binary_files_stay():
    for file in Path(json.__file__).parents[1].glob("[h-n]*.py"):
        assert file_with_dummies(file.name, file.read_bytes()) == file.read_bytes()
    binary = f"\0password={SECRET}".encode()
    assert file_with_dummies("a.db", binary) == binary


def test_a_stored_command_and_grader_can_run_again(monkeypatch):
    write("repo/x9Kd71mPzq/v", "")
    commit_all("repo")
    monkeypatch.setenv("DB_PASSWORD", "x9Kd71mPzq")
    monkeypatch.setenv("API_TOKEN", SECRET)
    grade = f"cd x9Kd71mPzq && echo password=hunter22 && test $API_TOKEN = {SECRET} && env"
    command = "true", "--api-key", "Vx9Qb2Plant3d", "Set password=hunter22 in x9Kd71mPzq/v"
    reheard("record", "--out", "../run", "--grade", grade, "--", *command, cwd="repo")
    setup = load_setup(Run("run").id)
    assert setup.grader.command == grade.replace(SECRET, "reheard-dummy-API_TOKEN")
    assert setup.command == (*command[:2], DUMMY, command[3])
    summary = Path("run/summary.json").read_text()
    assert ("API_TOKEN=[REDACTED]" in summary, "Plant3d" in summary) == (True, False)
