"""Who may call: holders of a key or, with no keys, anything but a page on another site."""

import base64
import hashlib
import hmac
import ipaddress
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from app.errors import Forbidden, Unauthorized
from app.settings import ServerSettings

Headers = dict[bytes, bytes]


class Access:
    def __init__(self, settings: ServerSettings) -> None:
        self.settings = settings
        self._digests = [hashlib.sha256(key.encode()).digest() for key in settings.api_keys]
        self._is_own_host = lru_cache(64)(self._look_up_host)

    def owner(self, headers: Headers, reached_at: str) -> str:
        """What the caller's jobs are filed under. It raises for a caller that has no access."""
        if self._digests:
            return self._key_owner(headers.get(b"authorization", b""))
        self._check_site(headers, reached_at)
        return ""

    def _key_owner(self, authorization: bytes) -> str:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() == b"basic":
            # The UM-Bridge client sets no headers, but takes http://:KEY@host as its address.
            with suppress(ValueError):
                scheme, key = b"bearer", base64.b64decode(key).partition(b":")[2]
        # Digests all have one length, and every one is compared, so timing tells nothing.
        digest = hashlib.sha256(key.strip()).digest()
        matches = sum(hmac.compare_digest(digest, known) for known in self._digests)
        if not matches or scheme.lower() != b"bearer":
            raise Unauthorized
        return digest.hex()

    def _check_site(self, headers: Headers, reached_at: str) -> None:
        host = headers.get(b"host", b"localhost")
        # A site can point its own name at this address, and would then count as the same origin.
        if not self._is_own_host(host, reached_at):
            raise Forbidden(
                "A server without keys does not answer to this Host name. Add the name to"
                " FIELDCAST_ALLOWED_HOSTS, or set FIELDCAST_API_KEYS."
            )
        site = headers.get(b"sec-fetch-site")
        origin = headers.get(b"origin")
        foreign = origin is not None and origin.partition(b"://")[2].lower() != host.lower()
        if site in (b"cross-site", b"same-site") or (foreign and site != b"same-origin"):
            raise Forbidden("A page on another site may not call a server that has no keys.")

    def _look_up_host(self, host: bytes, reached_at: str) -> bool:
        try:
            name = urlsplit("//" + host.decode()).hostname or ""
        except ValueError:
            return False
        allowed = {"localhost", reached_at, *map(str.lower, self.settings.allowed_hosts)}
        # A name with no dot, such as a container's, cannot belong to a site on the internet.
        local = self.settings.allow_anonymous and "." not in name
        return name in allowed or "*" in allowed or local or _is_address(name)


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
