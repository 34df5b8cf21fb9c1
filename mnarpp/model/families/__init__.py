"""Distributions of columns within a cluster. A module named by a ``Kind`` defines ``FAMILY``."""

from functools import cache
from importlib import import_module

from mnarpp.model.families.base import Family


@cache
def get_family(name: str) -> type[Family]:
    return import_module(f"{__name__}.{name}").FAMILY
