"""The gateways that are compared: how each is installed, and what starts it."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.deployment import COMMAND

BOTS = Path(__file__).with_name("bots")
INSTALLED = Path(__file__).parents[2] / ".peers"
OURS, PEERS = ("threadbridge", "embedded"), ("aiogram", "chat-ts")


@dataclass
class Target:
    """Each of `commands` is a process. `{NAME}` in a value of `environment` is the stack's."""

    name: str
    commands: list
    webhook: str = "/webhook"
    environment: dict = field(default_factory=dict)


def prepare(name, python):
    """A peer is installed at its first use. `python` is the interpreter for aiogram."""
    if name == "aiogram":
        pip = ["venv/bin/python", "-m", "pip", "install", "--quiet", "-r", "requirements.txt"]
        folder = _install(name, "requirements.txt", [python, "-m", "venv", "--clear", "venv"], pip)
        return Target(name, [[folder / "venv/bin/python", folder / "bot.py"]])
    if name == "chat-ts":
        folder = _install(name, "package-lock.json", ["npm", "ci", "--loglevel=error"])
        environment = {"NODE_ENV": "production"}
        return Target(name, [["node", folder / "bot.mjs"]], environment=environment)
    environment = {
        "PYTHONPATH": str(BOTS / "threadbridge"),
        "BRIDGE_CONFIG": str(BOTS / "threadbridge/{AGENT}.toml"),
        "BRIDGE_DATA_DIR": "data",
        "BRIDGE_LOG_LEVEL": "warning",
        "BRIDGE_MAX_CONCURRENT_TURNS": "5000",
    }
    if name == "embedded":
        return Target(name, [[COMMAND, "serve"]], "/hooks/tg", environment)
    environment["BRIDGE_REDIS_URL"] = "{REDIS_URL}"
    return Target(name, [[COMMAND, "worker"], [COMMAND, "web"]], "/hooks/tg", environment)


def _install(name, pins, *commands):
    folder = INSTALLED / name
    shutil.copytree(BOTS / name, folder, dirs_exist_ok=True)
    done = folder / "installed"
    if not done.exists() or done.read_text() != (folder / pins).read_text():
        print(f"Installing {name} into {folder}", file=sys.stderr)
        # pyenv's `python3.12` only runs when that version is chosen.
        environment = os.environ | {"PYENV_VERSION": "3.12"}
        for command in commands:
            try:
                subprocess.run(command, cwd=folder, env=environment, check=True, stdout=sys.stderr)
            except (OSError, subprocess.CalledProcessError) as error:
                sys.exit(f"Cannot install {name}: {error}")
        shutil.copy(folder / pins, done)
    return folder
