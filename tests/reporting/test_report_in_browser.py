from base64 import b64decode
from io import BytesIO

import numpy as np
import pytest
from matplotlib.image import imread

from skfair_search import write_report
from tests.reporting.browser import open_chromium_tab
from tests.reporting.searches import MARKUP, MATH, X, fit_search, groups, y

VISIBLE_TOOLTIPS = """[...document.querySelectorAll('.tooltip span')]
    .filter(tooltip => tooltip.checkVisibility()).map(tooltip => tooltip.innerText)"""


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    with open_chromium_tab(directory / "profile") as tab:
        names = np.where(groups == "a", MARKUP, MATH)
        data = {
            "X": X,
            "y": y,
            "sensitive_features": names,
            "baseline": fit_search("blind"),
        }
        tab.open(write_report(fit_search("plain"), directory / "report.html", **data))
        yield tab


@pytest.mark.slow
def test_loads_nothing_but_itself_and_shows_names_as_text(tab):
    requests = (e for e in tab.events if e["method"] == "Network.requestWillBeSent")
    schemes = [e["params"]["request"]["url"].partition(":")[0] for e in requests]
    assert [scheme for scheme in schemes if scheme != "data"] == ["file"]
    assert tab.evaluate("document.scripts.length") == 0
    text = tab.evaluate("document.body.innerText")
    assert MARKUP in text
    assert MATH in text
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.slow
def test_hovering_over_the_selected_model_shows_its_index_and_parameters(tab):
    search = fit_search("plain")
    assert tab.evaluate(VISIBLE_TOOLTIPS) == []
    left, top = tab.evaluate(
        f"""{{
        const target = document.getElementById('result-{search.best_index_}');
        target.scrollIntoView();
        const box = target.getBoundingClientRect();
        [box.x + box.width / 2, box.y + box.height / 2]
        }}"""
    )
    screen = imread(BytesIO(b64decode(tab.call("Page.captureScreenshot")["data"])))
    yellow = np.array([0xF0, 0xE4, 0x42]) / 255
    np.testing.assert_allclose(screen[round(top), round(left), :3], yellow, atol=0.02)

    tab.call("Input.dispatchMouseEvent", type="mouseMoved", x=left, y=top)
    (tooltip,) = tab.evaluate(VISIBLE_TOOLTIPS)
    assert tooltip.startswith(f"Result {search.best_index_}\n")
    assert f"C: {search.best_params_['C']:g}\n" in tooltip


@pytest.mark.slow
def test_fits_the_width_of_a_printed_page(tab):
    tab.call("Emulation.setEmulatedMedia", media="print")
    a4 = {"width": 672, "height": 1000, "deviceScaleFactor": 1, "mobile": False}
    tab.call("Emulation.setDeviceMetricsOverride", **a4)
    fits = tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
    tab.call("Emulation.clearDeviceMetricsOverride")
    tab.call("Emulation.setEmulatedMedia", media="")
    assert fits
