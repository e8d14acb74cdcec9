"""Digests of plain values: whole for the cache's keys, and short for baselines."""

import hashlib


def full_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()


def short_hash(value: object) -> str:
    return full_hash(value)[:16]
