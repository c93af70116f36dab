"""Data for the manual's examples: one real table, and two simulated ones."""

from skfair_search.datasets._adult import load_adult
from skfair_search.datasets._simulated import make_admissions, make_applications

__all__ = ["load_adult", "make_admissions", "make_applications"]
