"""Reading the token with which a site vouches for a visitor."""

from typing import Any

from pydantic import SecretStr

from bridge.channels.web import SIGNED_IN, WebConfig
from bridge.values.errors import InvalidRequestError, UnauthorizedError
from bridge.values.json_text import read_json
from bridge.values.limits import MAX_ADDRESS_CHARS

_MAX_TOKEN_CHARS = 8192
_MAX_SUB_CHARS = MAX_ADDRESS_CHARS - len(SIGNED_IN)


def is_identity(token: str) -> bool:
    """An anonymous visitor's token has no dot."""
    return "." in token


def verified_claims(route: str, config: WebConfig, token: str) -> dict[str, Any]:
    """Raises UnauthorizedError, which tells the site's developer what is wrong."""
    # It brings in megabytes of ciphers.
    from joserfc import errors, jwk, jws, jwt

    if config.identity_secret is None:
        raise _refused("this chat has no identity_secret")
    if len(token) > _MAX_TOKEN_CHARS or not token.isascii():
        raise _refused(f"it is a JWT of at most {_MAX_TOKEN_CHARS:,} characters")

    rules = jws.JWSRegistry(algorithms=["HS256"], strict_check_header=False)

    def signed_with(secret: SecretStr) -> bytes:
        key = jwk.OctKey.import_key(secret.get_secret_value())
        return jws.deserialize_compact(token, key, registry=rules).payload

    try:
        try:
            payload = signed_with(config.identity_secret)
        except errors.BadSignatureError:
            if config.old_identity_secret is None:
                raise
            payload = signed_with(config.old_identity_secret)
        # They are stored, so they pass the same reader as any other JSON.
        claims = read_json(payload)
        # Not iat, since a site's clock may be a second ahead, nor sub, which may be a number.
        times = {name: claims[name] for name in ("exp", "nbf") if name in claims}
        jwt.JWTClaimsRegistry(exp={"essential": True}).validate(times)
    except errors.ExpiredTokenError:
        raise UnauthorizedError("the identity token has expired", code="token_expired") from None
    except errors.BadSignatureError:
        raise _refused("its signature was not made with identity_secret") from None
    except errors.JoseError as error:
        raise _refused(error.description or error.error) from None
    except (InvalidRequestError, AttributeError, TypeError, ValueError):
        raise _refused("its header and its claims are JSON objects") from None
    audience, sub = claims.get("aud", route), claims.get("sub")
    if route not in (audience if isinstance(audience, list) else [audience]):
        raise _refused("its aud, if it has one, is the route's name")
    sub = str(sub) if type(sub) in (str, int) else ""
    # Trimming it could make one visitor of two.
    if not 0 < len(sub) <= _MAX_SUB_CHARS or sub != sub.strip() or not sub.isprintable():
        raise _refused(
            f"its sub is 1 to {_MAX_SUB_CHARS} printable characters, with no space at either end"
        )
    return dict(claims, sub=sub)


def _refused(why: str) -> UnauthorizedError:
    return UnauthorizedError(f"the identity token is refused: {why}", code="invalid_token")
