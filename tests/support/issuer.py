"""Signs and reads tokens as a provider does, and publishes its keys."""

import functools
import json
import time

from cryptography.hazmat.primitives.asymmetric import rsa
from joserfc import jws, jwt
from joserfc.jwk import OctKey, RSAKey
from joserfc.util import json_b64encode


@functools.cache
def private_key(name):
    return rsa.generate_private_key(65537, 2048)


def jwk(kid, **more):
    public = RSAKey.import_key(private_key(kid).public_key()).as_dict()
    return {**public, "kid": kid, "use": "sig", **more}


def signed(claims, key, alg="HS256", **header):
    """`key` is a secret or a private key. The claims go in as they are, right or wrong."""
    header = {"typ": "JWT", "alg": alg, **header}
    if alg == "none":
        return b".".join([json_b64encode(header), json_b64encode(claims), b""]).decode()
    key = (OctKey if isinstance(key, str) else RSAKey).import_key(key)
    rules = jws.JWSRegistry(algorithms=[alg], strict_check_header=False)
    return jws.serialize_compact(header, json.dumps(claims), key, registry=rules)


def bearer(kid, *, signer=None, **claims):
    """A claim that is None is left out. `signer` names another key than the one it claims."""
    claims = {"exp": int(time.time()) + 3600, **claims}
    claims = {name: value for name, value in claims.items() if value is not None}
    return "Bearer " + signed(claims, private_key(signer or kid), "RS256", kid=kid)


def claims_of(token, public_key, **allowed):
    """`allowed` has the values that each of some claims may have. Raises a JoseError."""
    claims = jwt.decode(token, RSAKey.import_key(public_key), ["RS256"]).claims
    rules = {name: {"essential": True, "values": values} for name, values in allowed.items()}
    jwt.JWTClaimsRegistry(**rules).validate(claims)
    return claims
