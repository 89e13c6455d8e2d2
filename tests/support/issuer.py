"""Signs tokens as a provider does, and publishes its keys."""

import functools
import time

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa


@functools.cache
def private_key(name):
    return rsa.generate_private_key(65537, 2048)


def jwk(kid, **more):
    public = jwt.algorithms.RSAAlgorithm.to_jwk(private_key(kid).public_key(), as_dict=True)
    return {**public, "kid": kid, "use": "sig", **more}


def bearer(kid, *, signer=None, **claims):
    """A claim that is None is left out. `signer` names another key than the one it claims."""
    claims = {"exp": int(time.time()) + 3600, **claims}
    claims = {name: value for name, value in claims.items() if value is not None}
    return "Bearer " + jwt.encode(claims, private_key(signer or kid), "RS256", {"kid": kid})
