"""The public face of the package, and the direction of its imports."""

import ast
import doctest
import inspect
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import skfair_search
from skfair_search import datasets, presets
from tests.support import every_search, make_biased_data, make_small_search

LAYERS = [
    "_export",
    "_search",
    "_persistence",
    "_mitigation",
    "_study",
    "_reporting",
    "_certification",
    "_selection",
    "_evaluation",
    "_metrics",
    "_thresholds",
    "_estimators",
    "_stats",
    "_data",
    "_utils",
]
ROOT = Path(skfair_search.__file__).parent
PUBLIC = [getattr(skfair_search, name) for name in skfair_search.__all__]
DATASETS = [getattr(datasets, name) for name in datasets.__all__]


@pytest.mark.parametrize(
    "public",
    [p for p in [*PUBLIC, *DATASETS] if ">>>" in p.__doc__ or p is presets],
    ids=lambda public: public.__name__,
)
@pytest.mark.slow
def test_docstring_examples(public):
    examples = doctest.DocTestFinder().find(
        public, module=public if public is presets else False, globs={}
    )
    results = [
        doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(e) for e in examples
    ]
    assert sum(r.attempted for r in results) and not sum(r.failed for r in results)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    above = {f"skfair_search.{name}" for name in LAYERS[: LAYERS.index(layer)]}
    for path in (ROOT / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                assert ".".join(node.module.split(".")[:2]) not in above, path
                is_private = "._" in node.module or any(
                    a.name[0] == "_" for a in node.names
                )
                if node.module.startswith("sklearn") and is_private:
                    assert path.name == "sklearn_compat.py"


def test_no_file_name_is_used_twice():
    names = [path.name for path in ROOT.rglob("*.py") if path.name != "__init__.py"]
    assert len(names) == len(set(names))


def test_only_documented_modules_are_public():
    modules = pkgutil.walk_packages([str(ROOT)], prefix="skfair_search.")
    public = {module.name for module in modules if "._" not in module.name}
    assert public == {"skfair_search.datasets", "skfair_search.presets"}


@pytest.mark.parametrize("public", [p for p in PUBLIC if isinstance(p, type)], ids=str)
def test_the_source_of_a_class_can_be_shown(public):
    assert f"class {public.__name__}" in inspect.getsource(public)


@every_search
def test_help_shows_the_usual_parameters(search_class):
    for name in ("scoring", "fairness", "alpha", "threshold", "constraints", "cv"):
        assert f"{name} : " in search_class.__doc__


def test_code_that_is_run_without_a_module_gets_its_warnings():
    X, y, _ = make_biased_data()
    names = {
        "search": make_small_search(skfair_search.FairRandomSearchCV),
        "X": X,
        "y": y,
    }
    with pytest.warns(UserWarning, match="fairness-blind"):
        exec("search.fit(X, y)", names)


@every_search
def test_warnings_point_at_the_callers_line(search_class):
    X, y, groups = make_biased_data()
    with pytest.warns(UserWarning) as caught:
        make_small_search(search_class).fit(X, y)
        make_small_search(search_class, constraints={"accuracy": 0.99}).fit(
            X, y, sensitive_features=[None, *groups[1:]]
        )
    ours = [warning for warning in caught if warning.category is UserWarning]
    assert [warning.filename for warning in ours] == [__file__] * 3


def test_every_class_says_what_it_is():
    for path in ROOT.rglob("*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef):
                assert (ast.get_docstring(node) or "`")[0] != "`", (path, node.name)


@pytest.mark.slow
def test_importing_loads_no_optional_or_slow_library():
    libraries = {
        "matplotlib",
        "jinja2",
        "lightgbm",
        "xgboost",
        "imblearn",
        "optuna",
        "fairlearn",
        "mlflow",
    }
    code = f"import sys, skfair_search; print(sorted({libraries} & set(sys.modules)))"
    assert (
        subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
    )
