import os
import stat
from pathlib import Path

import pytest

from bridge.config.settings import Secrets, Settings, load_secrets
from bridge.values.errors import ConfigError


@pytest.fixture
def load(monkeypatch):
    for name in [name for name in os.environ if name.startswith("BRIDGE_")]:
        monkeypatch.delenv(name)

    def load(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"BRIDGE_{name}", str(value))
        return Settings.load()

    return load


def test_an_empty_variable_is_unset(load):
    settings = load(DATABASE_URL="", REDIS_URL="", LEASE_SECONDS="")
    assert settings.store_url == "sqlite:///bridge-data/bridge.db"
    assert (settings.redis_url, settings.lease_seconds) == (None, 10)


def test_values_are_read_as_people_type_them(load):
    settings = load(LOG_LEVEL="DEBUG ", PUBLIC_URL=" https://a.example/", DATA_DIR="~/data ")
    assert (settings.log_level, settings.public_url) == ("debug", "https://a.example")
    assert settings.data_dir == Path.home() / "data"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("LEASE_SECONDS", "0"),
        ("TURN_TIMEOUT_SECONDS", "5m"),
        ("SETTLE_SECONDS", "nan"),
        ("PUBLIC_URL", "a.example"),
        ("REDIS_URL", "http://:violet@a.example"),
    ],
)
def test_a_bad_value_is_named_and_not_shown(load, name, value):
    with pytest.raises(ConfigError, match=f"BRIDGE_{name}") as raised:
        load(**{name: value})
    assert "violet" not in str(raised.value)


def test_settings_show_no_secret(load):
    settings = load(ADMIN_KEY="violet", DATABASE_URL="postgres://a:violet@a.example/b")
    assert "violet" not in repr(settings) + repr(load_secrets(settings))


def test_keys_are_made_once_and_kept_private_beside_sqlite(load, tmp_path):
    settings = load(DATA_DIR=tmp_path / "data")
    assert load_secrets(settings) == load_secrets(settings)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in settings.data_dir.iterdir()}
    assert modes == {"admin-key": 0o600, "secret-key": 0o600}


def test_no_key_is_made_beside_postgresql(load, tmp_path):
    settings = load(DATA_DIR=tmp_path, DATABASE_URL="postgres://a.example/b")
    assert (load_secrets(settings), list(tmp_path.iterdir())) == (Secrets(None, None), [])
