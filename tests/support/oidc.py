"""An OpenID provider on loopback: discovery, keys, and the code flow with PKCE."""

import base64
import hashlib
import secrets
import time
from urllib.parse import urlencode

from aiohttp import encode_basic_auth, web
from joserfc import jwt
from joserfc.jwk import RSAKey

from support.target import Target


class Provider(Target):
    """Whoever comes is logged in with `claims`, in a token signed by `signer`."""

    def __init__(self, client_id, client_secret):
        super().__init__()
        self._client, self._authorization = client_id, encode_basic_auth(client_id, client_secret)
        self.key = self.signer = self.new_key()
        self.claims = {}
        self._codes = {}

    @staticmethod
    def new_key():
        return RSAKey.generate_key(2048, {"kid": "1"})

    @property
    def issuer(self):
        return self.url("realm")

    async def _handle(self, request):
        if request.path == "/realm/.well-known/openid-configuration":
            return web.json_response(
                {
                    "issuer": self.issuer,
                    "authorization_endpoint": self.url("authorize"),
                    "token_endpoint": self.url("token"),
                    "jwks_uri": self.url("keys"),
                    "id_token_signing_alg_values_supported": ["RS256"],
                }
            )
        if request.path == "/keys":
            return web.json_response({"keys": [self.key.as_dict(private=False)]})
        if request.path == "/authorize":
            self._codes[code := secrets.token_hex()] = asked = request.query
            answer = urlencode({"code": code, "state": asked["state"]})
            return web.Response(
                status=302, headers={"Location": f"{asked['redirect_uri']}?{answer}"}
            )
        return self._token(await request.post(), request.headers["Authorization"])

    def _token(self, form, authorization):
        asked = self._codes.pop(form["code"], None)
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest())
        if not (
            asked
            and authorization == self._authorization
            and form["redirect_uri"] == asked["redirect_uri"]
            and proof.decode().rstrip("=") == asked["code_challenge"]
        ):
            return web.json_response({"error": "invalid_grant"}, status=400)
        now = int(time.time())
        claims = {"iss": self.issuer, "sub": "1", "aud": self._client, "iat": now}
        claims |= {"exp": now + 300, "nonce": asked["nonce"]} | self.claims
        token = jwt.encode({"alg": "RS256", "kid": "1"}, claims, self.signer)
        return web.json_response({"access_token": "a", "token_type": "Bearer", "id_token": token})
