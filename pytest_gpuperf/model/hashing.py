"""The short digests that baselines store."""

import hashlib


def short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
