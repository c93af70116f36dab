"""Sphinx settings. Build with ``sphinx-build -W doc doc/_build``."""

from sphinx_gallery.sorting import ExplicitOrder

import skfair_search

project = "skfair_search"
release = skfair_search.__version__
copyright = "2027, the skfair_search developers"

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates"]
default_role = "literal"
html_theme = "pydata_sphinx_theme"
html_theme_options = {"header_links_before_dropdown": 4}

autodoc_typehints = "none"
autodoc_default_options = {
    "members": True,
    # scikit-learn generates these, with links into its own manual.
    "exclude-members": ",".join(
        f"set_{method}_request" for method in ("fit", "predict", "score", "partial_fit")
    ),
}
numpydoc_show_class_members = False
JOBS = [
    "replace_grid_search.py",
    "plot_baseline.py",
    "plot_fraud.py",
    "plot_calibrated_risk.py",
    "plot_certified_constraint.py",
    "plot_deploy.py",
]
# The order is an object, which Sphinx warns that it cannot cache.
suppress_warnings = ["config.cache"]
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "auto_examples",
    "filename_pattern": r"\.py$",
    "within_subsection_order": ExplicitOrder([*JOBS, "*"]),
    "download_all_examples": False,
}
