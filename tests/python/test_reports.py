"""Opens each kind of report in Chromium, and uses its controls."""

import csv
import io
import os
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright

HOSTILE = "<script>alert(1)</script>"
SIMULATE = 'simnuts simulate "$REPO/sim-configs/trial.toml" --scenario 3 --replicate 1 --overwrite --out trial.csv &&'
COMMANDS = {
    "study": 'simnuts run "$REPO/sim-configs/feno.toml" --scenarios 1-3,42-43 --replicates 5',
    "factors": 'simnuts run "$REPO/sim-configs/feno-design.toml" --methods u-nlme --replicates 10',
    "published": 'cp -R "$REPO/docs/results/feno" published && simnuts report published #',
    "calibration": 'simnuts run "$REPO/sim-configs/calibration-regression.toml" --scenarios 1-2 --replicates 50',
    "solution": """simnuts init --template trial trial.toml &&
        simnuts solve trial.toml --set effect=0.5 --for participants --target power=0.8 --precision 0.3""",
    "feno": 'simnuts fit feno "$REPO/tests/data/cohort.csv" --covariates age,sex --methods u-hb,u-nlme,ts-nls',
    "regression": f"""{SIMULATE} sed -i '1s|stratum|{HOSTILE}|; s/s2$/=1+1/' trial.csv &&
        simnuts fit regression trial.csv --formula 'y ~ s(baseline) + treatment + `{HOSTILE}`'""",
    "binary": """simnuts init --template regression visits.toml &&
        simnuts simulate visits.toml --scenario 4 --replicate 1 --out visits.csv &&
        simnuts fit regression visits.csv --formula 'I(y > 12) ~ arm + (1 | id)' --family logistic \\
        --effects arm --ml""",
    "survival": f"""{SIMULATE} simnuts fit regression trial.csv --family cox \\
        --formula 'Surv(exp(y / 9), I(baseline < 1)) ~ treatment'""",
    "fanova": """simnuts init --template trial-curves curves.toml &&
        simnuts simulate curves.toml --scenario 2 --replicate 1 --out curves.csv &&
        simnuts fit fanova curves.csv --response y --time time --group treatment""",
    "bench": """printf 'repeats = 2\\ntargets = ["heavy_tail"]' > bench.toml && simnuts bench bench.toml""",
}
WORDS = {
    "study": ["participants", r"1 \(all three", "Unified hierarchical Bayes", "prior = .?paper", "5 asked for", "2021"],
    "factors": ["nested-loop plot", "Fixed settings"],
    "feno": ["alveolar", "log_jaw", "Average effects", "u-nlme has finished", "It lost up to", "lkj"],
    "regression": ["is normal", "penalised spline", "Its priors are", re.escape(HOSTILE)],
    "binary": ["Marginal effects", "Group effects", "Calibration", "log odds", "ml has finished", "its odds ratio"],
    "survival": ["Kaplan", "treatment = 1", "for each log_hazard"],
    "fanova": ["random walks", "Its priors are"],
}
# In CSS pixels, between the margins.
A4_WIDTH = 703


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium"))


@pytest.fixture
def report(shell, browser):
    """Opens a kind of report, or a folder. It must ask for nothing and complain of nothing."""
    page, problems = browser.new_page(), []
    page.on("console", lambda message: problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))

    def visit(kind):
        if not (shell.folder / kind).exists():
            shell(f"{COMMANDS[kind]} --out {kind}")
        page.goto((shell.folder / kind / "report.html").as_uri())
        return page

    yield visit
    page.close()
    assert problems == []


def saved(page, button):
    with page.expect_download() as download:
        button.click()
    return download.value.suggested_filename, Path(download.value.path()).read_text()


def exported(page, name):
    return saved(page, page.get_by_role("button", name=name))[1]


def shown_table(page):
    rows = "rows => rows.map(row => [...row.cells].filter(cell => !cell.hidden).map(cell => cell.textContent))"
    header, *rows = page.locator("#numbers tr:visible").evaluate_all(rows)
    return pd.DataFrame(rows, columns=header)


def choose(page, menu, option):
    page.locator("label:visible", has_text=re.compile(f"^{menu}")).locator("select").first.select_option(label=option)


def overhang(page):
    """How far any table or drawing reaches beyond the page."""
    widest = "parts => Math.max(...parts.map(part => part.getBoundingClientRect().right))"
    return page.locator("table:visible, svg:visible").evaluate_all(widest) - page.viewport_size["width"]


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_report_reads_saves_and_prints(kind, report):
    page = report(kind)
    text = page.locator("main").evaluate("main => main.innerText")
    assert [words for words in WORDS.get(kind, []) if not re.search(words, text)] == []
    assert not re.search(r"(?<![\d.,])1 (rows|fits|scenarios|methods)|\b0 µs|NaN", text)
    for menu in page.locator("select:visible").all()[::-1]:
        before = page.inner_text("main")
        menu.select_option(index=int(menu.input_value() == "0"))
        assert page.inner_text("main") != before and page.locator(".panels:visible").count()

    names = set()
    for figure in page.locator("figure:visible").all()[:8]:
        name, drawing = saved(page, figure.locator("button.save"))
        texts = " ".join(own.text or "" for own in ElementTree.fromstring(drawing).findall("{*}text"))
        assert all(figure.locator(part).inner_text()[:30] in texts for part in ["h3 b", "h3 small"])
        assert name.endswith(".svg") and name not in names
        names.add(name)

    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    assert overhang(page) <= 0


def test_a_saved_figure_opens_outside_a_browser(report):
    if not shutil.which("rsvg-convert"):
        pytest.skip("rsvg-convert is not installed")
    page = report("published")
    page.get_by_label("ts-hma").uncheck()
    drawing = saved(page, page.locator("button.save:visible").first)[1]
    assert "pattern = 1" in drawing and "ts-nls" in drawing and "ts-hma" not in drawing
    picture = subprocess.run(["rsvg-convert"], input=drawing.encode(), capture_output=True, check=True).stdout
    # Its colours as another renderer gave them: white paper and four of the five methods.
    colours = page.evaluate(
        """async bytes => {
            const image = await createImageBitmap(new Blob([new Uint8Array(bytes)]));
            const canvas = new OffscreenCanvas(image.width, image.height).getContext("2d");
            canvas.drawImage(image, 0, 0);
            return [...new Set(new Uint32Array(canvas.getImageData(0, 0, image.width, image.height).data.buffer))];
        }""",
        list(picture),
    )
    found = {colour.to_bytes(4, "little").hex() for colour in colours}
    assert {"ffffffff", "0072b2ff", "d55e00ff", "009e73ff", "cc79a7ff"} <= found
    assert not {"e69f00ff", "00000000"} & found


def test_the_table_and_the_points_follow_the_menus(shell, report):
    page = report("published")
    summary = shell.table("published/summary").query("subset == 'own' and parameter == 'log_daw.x'")

    def agrees(measure, query):
        table = shown_table(page).query("parameter == 'log_daw.x'")
        expected = summary.query(f"measure == '{measure}' and {query}").pivot(index="scenario", columns="method")
        assert list(table.scenario.astype(int)) == list(expected.index)
        for method in table.columns[4:]:
            values = [float(cell.split()[0]) for cell in table[method]]
            assert values == pytest.approx(100 * expected.value[method], abs=0.051)
        return table

    agrees("power", "pattern == 1")
    choose(page, "Setting", "pattern = 6 (all but log_caw)")
    choose(page, "Measure", "Coverage (%)")
    agrees("coverage", "pattern == 6")
    choose(page, "Horizontal axis", "pattern")
    choose(page, "Setting", "effect = 0.1")
    page.get_by_label("u-nlme").uncheck()
    table = agrees("coverage", "effect == 0.1")
    assert "u-nlme" not in table and page.locator(".by-method svg [data-series='1']:visible").count() == 0

    panel = page.locator("figure:visible", has_text="Coverage").locator(".panels > svg").last
    panel.locator("g[data-series='2'] path").first.hover()
    assert page.inner_text("output") == f"ts-nlme, pattern = 1: {table['ts-nlme'].iloc[0]}"
    page.get_by_role("checkbox", name="every scenario").check()
    assert len(agrees("coverage", "pattern > 0")) == 71
    assert (shell.folder / "published/report.html").stat().st_size < 5e6


def test_back_and_a_reload_keep_the_choices(shell, report):
    page = report("published")
    choose(page, "Setting", "pattern = 6 (all but log_caw)")
    page.get_by_label("u-hb").uncheck()
    chosen = page.inner_text("main")
    page.get_by_role("link", name="at the end").click()
    shell("echo away > away.html")
    page.goto((shell.folder / "away.html").as_uri())
    for come_again in (page.go_back, page.reload):
        come_again()
        assert page.inner_text("main") == chosen and set(shown_table(page).pattern) == {"6"}
        assert page.locator("[name=view0]").input_value() == "5" and not page.get_by_label("u-hb").is_checked()


def test_long_labels_keep_apart_and_shares_stay_shares(report):
    page = report("factors")
    choose(page, "Horizontal axis", "flows")
    boxes = "texts => texts.map(text => text.getBoundingClientRect().toJSON())"
    labels = page.locator(".ticks:visible").first.locator("text").evaluate_all(boxes)
    assert len(labels) > 3
    for one, other in zip(labels, labels[1:], strict=False):
        assert one["right"] <= other["left"] or one["bottom"] <= other["top"] + 1
    ticks = page.locator("figure:visible", has_text="Coverage").locator("text[text-anchor=end]").all_text_contents()
    assert ticks and all(0 <= float(tick) <= 100 for tick in ticks)


def test_a_table_comes_out_wide_with_its_text_escaped(shell, report):
    methods = ["=1+1", "a_b", *(f"method number {k}" for k in range(14))]
    rows = pd.MultiIndex.from_product(
        [[-1, 2], range(1, 9), methods], names=["shift", "replicate", "method"]
    ).to_frame()
    rows = rows.assign(parameter=r"*x*<b> & 50% {|} \end $", truth=1.0, std_error=0.4)
    rows["estimate"] = np.random.default_rng(1).normal(0.5, 0.4, len(rows))
    rows.to_csv(shell.folder / "wide.csv", index=False)
    shell("simnuts summarize wide.csv --out wide")
    page = report("wide")
    choose(page, "Measure", "Bias")
    page.get_by_label("method number 3", exact=True).uncheck()

    table = pd.DataFrame(csv.DictReader(io.StringIO(exported(page, "CSV"))))
    errors = (rows.estimate - 1)[rows.method == methods[0]].groupby(level="shift")
    assert list(table["shift"]) == ["-1", "2"] and "method number 3" not in table and len(table.columns) == 4 + 2 * 15
    assert table[f"'{methods[0]}"].astype(float).to_numpy() == pytest.approx(errors.mean(), abs=0.006)
    assert table[f"'{methods[0]} mcse"].astype(float).to_numpy() == pytest.approx(errors.sem(), abs=0.006)
    markdown = exported(page, "Markdown").splitlines()[2:]
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in markdown} == {19} and r"\*x\*\<b\>" in markdown[2]
    latex = exported(page, "LaTeX")
    assert (
        r"a\_b" in latex and r"{*}x{*}\textless{}b\textgreater{} \& 50\% \{\textbar{}\} \textbackslash{}end \$" in latex
    )
    assert {len(re.findall(r"(?<!\\)&", line)) for line in latex.splitlines() if " & " in line} == {17}

    page.set_viewport_size({"width": A4_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    assert overhang(page) <= 0


def test_the_subsets_and_an_axis_with_one_value(shell, report):
    shell('cp -R "$REPO/tests/data/format-1-shards" old && simnuts report old')
    page = report("old")
    choose(page, "Measure", "Convergence (%)")
    own = shown_table(page)
    choose(page, "Replicates", "the data sets on which all methods converged")
    assert shown_table(page).equals(own) and "over all fits" in exported(page, "Markdown")

    shell(
        """simnuts run "$REPO/sim-configs/feno-design.toml" --methods u-nlme --scenarios 2 --replicates 3 --out one"""
    )
    assert re.search(r"Fixed settings.*participants\s+500", report("one").inner_text("main"), re.DOTALL)


def test_uneven_grids_do_not_mislead(shell, report):
    grid = pd.MultiIndex.from_product([[-2, -1, 0, 1, 2], range(1, 10), range(1, 5), ["a", "b"]])
    rows = grid.to_frame(name=["shift", "n", "replicate", "method"]).query("method == 'a' or n > 1")
    rows = rows.assign(parameter="x", truth=rows["shift"], estimate=rows["shift"] + rows.replicate / 9, std_error=0.3)
    rows.assign(spread=rows.n * 2).to_csv(shell.folder / "uneven.csv", index=False)
    printed = shell("simnuts summarize uneven.csv --axes shift,n,spread --out uneven")
    assert re.search(r"a +x +45 ", printed) and re.search(r"b +x +40 ", printed)
    page = report("uneven")
    choose(page, "Horizontal axis", "n")
    assert "spread in step: 2; 4; 6" in page.locator("h3 small:visible").first.inner_text()
    choose(page, "Horizontal axis", "shift")
    lines = page.locator("figure:visible", has_text="Power").locator(".panels path[data-series='0'][stroke-width='4']")
    assert lines.count() == 2
