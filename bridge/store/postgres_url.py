"""A PostgreSQL URL as a host hands it out, made into one for asyncpg with no protection lost."""

import os
import re
import ssl
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

from bridge.values.errors import ConfigError

# Tuning for other clients. asyncpg would send these to the server, which refuses them.
_FOR_OTHER_CLIENTS = (
    "connect_timeout",
    "connection_limit",
    "keepalives",
    "pgbouncer",
    "pool_timeout",
    "supa",
)
_FILES = ("sslrootcert", "sslcert", "sslkey", "sslcrl")


def for_asyncpg(url: str) -> str:
    base, _, query = url.partition("?")
    # The driver would take the start of such a password for a port, and quote it in its error.
    if re.match(r"\w+://[^@/?#:]*:(?!\d+/)[^@]*[/?#].*@", url):
        raise ConfigError("percent-encode any / ? or # in the database URL's password")
    options = {k: v for k, v in parse_qsl(query) if not k.startswith(_FOR_OTHER_CLIENTS)}
    if _take_demand(options, "gssencmode"):
        raise ConfigError("gssencmode=require is not supported: use sslmode=verify-full")
    _settle_verification(options)
    for name in _FILES:
        if name in options and not Path(options[name]).is_file():
            raise ConfigError(f"the database URL's {name} is not a file: {options[name]}")
    return f"{base}?{urlencode(options)}" if options else base


def _settle_verification(options: dict[str, str]) -> None:
    mode, roots = _given(options, "sslmode"), _given(options, "sslrootcert")
    # asyncpg cannot bind a login to the connection. Verifying the server stops the same attack.
    if _take_demand(options, "channel_binding") or roots == "system":
        if mode == "disable":
            asked = "sslrootcert=system" if roots == "system" else "channel_binding=require"
            raise ConfigError(f"the database URL has {asked}, and sslmode=disable")
        # Anyone can get some certificate from a public authority, so its name must be checked.
        if mode != "verify-ca" or roots in ("", "system"):
            mode = options["sslmode"] = "verify-full"
    if mode == "verify-full" and (roots == "system" or not (roots or _has_roots_at_home())):
        if (bundle := ssl.get_default_verify_paths().cafile) is None:
            raise ConfigError("this system has no CA bundle: give the database URL an sslrootcert")
        options["sslrootcert"] = bundle


def _has_roots_at_home() -> bool:
    # A container's user may have no home, or one that it cannot read.
    with suppress(RuntimeError, OSError):
        return (Path.home() / ".postgresql/root.crt").exists()
    return False


def _given(options: dict[str, str], name: str) -> str:
    """An option, or else libpq's variable for it."""
    return options.get(name) or os.environ.get(f"PG{name.replace('_', '').upper()}", "")


def _take_demand(options: dict[str, str], name: str) -> bool:
    """Remove an option that asyncpg lacks, and say whether it was `require`."""
    value = _given(options, name).lower()
    options.pop(name, None)
    if value not in ("", "disable", "prefer", "require"):
        raise ConfigError(f"the database URL's {name} must be disable, prefer or require")
    return value == "require"
