"""Opens each kind of report in Chromium, and uses its controls."""

import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

HOSTILE = "<script>alert(1)</script>"
COMMANDS = {
    "study": 'simnuts run "$REPO/sim-configs/feno.toml" --scenarios 1-3,42-43 --replicates 5',
    "published": 'cp -R "$REPO/docs/results/feno" published && simnuts report published #',
    "calibration": 'simnuts run "$REPO/sim-configs/calibration-regression.toml" --scenarios 1-2 --replicates 50',
    "feno": 'simnuts fit feno "$REPO/tests/data/cohort.csv" --covariates age,sex --methods u-hb,u-nlme,ts-hma',
    "regression": f"""simnuts simulate "$REPO/sim-configs/trial.toml" --scenario 3 --replicate 1 --out trial.csv &&
        sed -i '1s|stratum|{HOSTILE}|; s/s2$/=1+1/' trial.csv &&
        simnuts fit regression trial.csv --formula 'y ~ s(baseline) + treatment + `{HOSTILE}`'""",
    "fanova": """simnuts init --template trial-curves curves.toml &&
        simnuts simulate curves.toml --scenario 2 --replicate 1 --out curves.csv &&
        simnuts fit fanova curves.csv --response y --time time --group treatment""",
    "bench": """printf 'repeats = 2\\ntargets = ["heavy_tail"]' > bench.toml && simnuts bench bench.toml""",
}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_report_works_offline(kind, shell, browser):
    shell(f"{COMMANDS[kind]} --out {kind}")
    url, page, problems = (shell.folder / kind / "report.html").as_uri(), browser.new_page(), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url == url or problems.append(request.url))
    page.goto(url)

    def drawings():
        return page.locator(".panels:visible").evaluate_all("all => all.map(panels => panels.innerHTML)")

    assert drawings()
    menus = page.locator("select:visible").all()
    assert len(menus) == {"study": 2, "published": 2, "calibration": 1}.get(kind, 0)
    for menu in menus:
        before = page.locator(".view:visible").first.element_handle()
        menu.select_option(index=1)
        assert drawings() and not before.is_visible()

    with page.expect_download() as download:
        page.locator("button.save:visible").first.click()
    saved = ElementTree.fromstring(Path(download.value.path()).read_text())
    assert saved.tag.endswith("svg") and len(saved.findall(".//{*}polyline")) > 5

    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert kind != "regression" or HOSTILE in page.inner_text("table")
    assert problems == []


def test_the_menus_and_the_plots_agree_after_going_back(shell, browser):
    shell('cp -R "$REPO/docs/results/feno" back && simnuts report back && echo away > away.html')
    page = browser.new_page()
    page.goto((shell.folder / "back/report.html").as_uri())
    menu = page.locator("select[data-key=view]")
    menu.select_option(label="pattern = 6")
    page.goto((shell.folder / "away.html").as_uri())
    page.go_back()
    assert menu.input_value() == "5"
    assert set(page.locator(".view:visible").evaluate_all("all => all.map(view => view.dataset.view)")) == {"5"}
