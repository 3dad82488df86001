"""The HTML report, in Chromium with no network."""

import shutil
import sys
from contextlib import contextmanager
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

import memscope as api
from support import ROOT, TIMEOUT_S, Recording, line_of, memscope, record

MIB = 1 << 20
MARKUP = "</script><img src=x onerror=alert(1)><!--"
ESCAPES = "\x1b[31mred\x07\u202e"
SHARED = ROOT.parent / "shared"

# Of four ranks, the third leaks and has one brief spike.
JOB = f"""
import os, sys, torch, memscope
sys.path.insert(0, {str(ROOT / "tests/jobs")!r})
from kit import scene
from caching_pool import MIB, Pool

def train(rank):
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Linear(256, 8))
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)
    kept = []
    for step in range(1, 31):
        with memscope.label("forward"):
            loss = model(torch.ones(512, 64)).sum()  # @forward
        loss.backward()
        if rank == 2:
            kept.append(torch.empty(MIB // 8, dtype=torch.uint8))  # @leak
        if rank == 2 and step == 12:
            torch.empty(8 * MIB, dtype=torch.uint8)  # @spike
        optimizer.step()
        optimizer.zero_grad()
    os._exit(0)

torch.optim.SGD([torch.nn.Parameter(torch.empty(0))])  # its imports, once for all
for rank in range(4):
    os.environ["RANK"] = str(rank)
    scene(lambda: train(rank))
del os.environ["RANK"]

@scene
def fragments():
    pool = Pool("cuda:0", 64 * MIB, 16 * MIB)
    blocks = [pool.empty(2 * MIB) for _ in range(32)]
    pool.free(*blocks[::2])
    try:
        pool.empty(6 * MIB)
    except MemoryError:
        pass

@scene
def hostile():
    names = {{"torch": torch}}
    file = "/site-packages/" + {MARKUP!r}
    exec(compile("def f(): return torch.empty(4096)", file, "exec"), names)
    names["f"].__code__ = names["f"].__code__.replace(co_name={ESCAPES!r})
    kept = []
    for _ in range(25):
        with memscope.label({MARKUP!r}), memscope.label({ESCAPES!r}):
            kept.append(names["f"]())  # {MARKUP}
        memscope.snapshot({MARKUP!r})
        memscope.step()
"""


@pytest.fixture(scope="module")
def job(folders):
    return record(folders(), JOB, ("--holders", sys.executable))


@pytest.fixture(scope="module")
def ranks(job, folders):
    """The four ranks alone."""
    folder = folders()
    for process in job.processes:
        if process["rank"] is not None:
            trace = job.script.parent / process["trace"]
            for file in trace.parent.glob(f"{trace.stem}.*"):
                shutil.copy(file, folder)
    return Recording(folder, job.script)


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("needs Chromium (Debian: chromium)")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, timeout=TIMEOUT_S * 1000)
        context = browser.new_context(offline=True, viewport={"width": 1366, "height": 768})
        context.set_default_timeout(60_000)
        yield context


@pytest.fixture(scope="module")
def visit(browser):
    """Opens a file. At the end it must have asked for nothing else, and complained of nothing."""
    page, noise = browser.new_page(), []
    page.on("console", lambda message: noise.append(message.text))
    page.on("pageerror", lambda error: noise.append(str(error)))
    page.on("dialog", lambda dialog: (noise.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: noise.append(request.url))

    @contextmanager
    def opened(path, fragment="", drawn=True):
        page.goto("about:blank")
        noise.clear()
        page.goto(f"{path.as_uri()}#{fragment}")
        if drawn:
            page.wait_for_selector("body[data-drawn]")
        yield page
        assert [each for each in noise if each.split("#")[0] != path.as_uri()] == []

    return opened


@pytest.fixture(scope="module")
def report(folders):
    def write_report(*arguments):
        memscope("report", *arguments, "-o", path := folders() / "report.html")
        return path

    return write_report


@pytest.fixture(scope="module")
def ranks_page(ranks, report):
    return report(ranks.path)


def figures(locator):
    return locator.evaluate_all("all => all.map(each => Number(each.value))")


def picture(page, section="timeline"):
    return page.locator(f"#{section} canvas").evaluate("canvas => canvas.toDataURL()")


def press(page, section, name):
    page.locator(f"#{section}").get_by_role("button", name=name, exact=True).click()


def fragment_of(page, key):
    page.wait_for_url(lambda url: key in dict(parse_qsl(urlsplit(url).fragment)))
    return urlsplit(page.url).fragment


def test_it_opens_on_the_leak_with_its_line_above_the_timeline(visit, ranks, ranks_page):
    (leak,) = ranks.json("leaks")["leaks"]
    with visit(ranks_page) as page:
        card = page.locator(".finding").first
        assert card.locator("h3").inner_text() in ranks.text("leaks")
        assert card.locator(".blamed .number").inner_text() == str(line_of(ranks.script, "leak"))
        assert "kept.append(" in card.locator(".blamed").inner_text()
        assert card.locator("dt").all_inner_texts() == ["Held by", "Next"]
        assert card.locator(".holder").inner_text() == leak["holder"]["path"]
        timeline = page.locator("#timeline canvas").bounding_box()
        assert card.bounding_box()["y"] < timeline["y"] < 768 - timeline["height"] / 2
        assert page.locator("#timeline h2").inner_text() == "Live memory on rank 2, cpu"
        assert figures(page.locator("#lines td.leak data")) == [leak["bytes_per_step"]]
        assert page.locator("#warnings").count() == 0


def test_the_figures_are_those_of_the_json(visit, ranks, ranks_page):
    peaks = ranks.json("peak")["peaks"]
    peak = peaks[0]
    by_site = [share["bytes"] for share in peak["by_site"]]
    (pool,) = next(each for each in ranks.processes if each["rank"] == 2)["pools"]
    with visit(ranks_page, "rows=all") as page:
        assert figures(page.locator("#instant h3 data")) == [peak["live_bytes"]]
        for by in ("category", "owner", "module"):
            press(page, "timeline", by.title())
            shown = figures(page.locator(f"#instant [data-by={by}] data"))
            assert shown == sorted(peak[f"by_{by}"].values(), reverse=True)
        assert figures(page.locator("#instant [data-by=line] data")) == by_site
        assert figures(page.locator("#lines td.peak data")) == by_site
        assert sum(figures(page.locator("#lines td.allocated data"))) == pool["allocated_bytes"]
        assert sum(figures(page.locator("#lines td.blocks data"))) == pool["allocs"]
        assert sum(figures(page.locator("#lines td.kept data"))) == pool["live_bytes_at_end"]
        assert figures(page.locator("#tree data")) == list(peak["by_owner"].values())
        assert figures(page.locator(".flame button").first) == [peak["live_bytes"]]
        assert figures(page.locator("#ranks li data")) == [each["live_bytes"] for each in peaks]


def test_a_peak_of_one_event_is_drawn_in_a_narrow_window(visit, ranks_page):
    tallest = """canvas => {
        const {width, height} = canvas;
        const {data} = canvas.getContext("2d").getImageData(0, 0, width, height);
        const at = data.findIndex((red, i) => !(i % 4) && red < 20 && data[i + 2] > 150);
        return at < 0 ? 1 : at / 4 / width / canvas.height;
    }"""
    with visit(ranks_page) as page:
        page.set_viewport_size({"width": 400, "height": 768})
        press(page, "timeline", "Time")
        assert page.locator("#timeline canvas").evaluate(tallest) < 0.4  # the spike's blue
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        page.set_viewport_size({"width": 1366, "height": 768})


def test_zoom_pan_hover_and_click_change_what_shows_and_the_link_keeps_it(visit, ranks_page):
    with visit(ranks_page) as page:
        box, whole = page.locator("#timeline canvas").bounding_box(), picture(page)
        x, y = box["x"] + box["width"] * 0.7, box["y"] + 150
        page.mouse.move(x, y)
        expect(page.locator("#tip")).to_contain_text("live · step 2")
        page.mouse.down()
        page.mouse.move(x + 60, y)
        page.mouse.up()
        zoomed = picture(page)
        page.keyboard.press("Shift+ArrowLeft")
        assert len({whole, zoomed, picture(page)}) == 3
        page.mouse.click(x, y)
        instant = page.locator("#instant").inner_text()
        assert "at the peak" not in instant and "step 2" in instant
        total, *shares = figures(page.locator("#instant data"))
        assert total == sum(shares) > 19 * MIB // 8
        fragment, shown = fragment_of(page, "at"), picture(page)
    with visit(ranks_page, fragment) as page:
        assert (page.locator("#instant").inner_text(), picture(page)) == (instant, shown)
        press(page, "timeline", "Reset")
        assert picture(page) == whole


def test_the_keyboard_alone_will_do(visit, ranks_page):
    with visit(ranks_page) as page:
        for _ in range(40):
            if not page.locator("#timeline canvas:focus").count():
                page.keyboard.press("Tab")
        page.keyboard.press("Home")
        expect(page.locator("#instant")).to_contain_text("step 1 ")
        page.keyboard.press("+")
        fragment_of(page, "zoom")
        page.locator(".flame button").first.focus()
        page.keyboard.press("ArrowRight")
        page.keyboard.press("Enter")
        fragment_of(page, "root")
        page.locator("#lifetimes canvas").scroll_into_view_if_needed()
        page.locator("#lifetimes canvas").focus()
        page.keyboard.press("ArrowRight")
        assert "8.00 MiB" in page.locator("#tip").text_content()


def test_the_flame_graph_folds_searches_and_zooms(visit, ranks, ranks_page):
    leak = f"job.py:{line_of(ranks.script, 'leak')}"
    with visit(ranks_page) as page:
        cells = page.locator(".flame button")
        folded = cells.count()
        page.get_by_label("Search frames").fill("KEPT.append")
        assert figures(page.locator("#matches data")) == [12 * MIB // 8]
        assert page.locator(".flame .match").get_attribute("aria-label").startswith(leak)
        page.locator(".flame .match").click()
        assert page.locator(".flame .match").bounding_box()["width"] == pytest.approx(
            cells.first.bounding_box()["width"]
        )
        cells.first.click()
        press(page, "peak", "All frames")
        assert cells.count() > folded


def test_the_odd_rank_is_named_and_others_can_be_chosen(visit, ranks, ranks_page):
    (peak,) = ranks.json("peak", "--rank", "1")["peaks"]
    with visit(ranks_page) as page:
        assert page.locator("#odd").inner_text() == "Rank 2, cpu stands out: it alone leaks"
        before = picture(page), picture(page, "ranks")
        press(page, "ranks", "rank 1, cpu")
        expect(page.locator("#timeline h2")).to_contain_text("rank 1")
        assert figures(page.locator("#instant h3 data")) == [peak["live_bytes"]]
        assert picture(page) != before[0] and picture(page, "ranks") != before[1]
        page.get_by_label("Process and device").select_option("0")
        expect(page.locator("#timeline h2")).to_contain_text("rank 2")


def test_lines_sort_and_filter_and_steps_can_be_chosen(visit, ranks_page):
    with visit(ranks_page) as page:
        press(page, "lines", "Blocks")
        blocks = figures(page.locator("#lines td.blocks data"))
        assert blocks == sorted(blocks, reverse=True) and len(set(blocks)) > 2
        page.locator("#lines th[aria-sort=descending] button").click()
        assert figures(page.locator("#lines td.blocks data")) == blocks[::-1]
        page.get_by_label("Filter lines").fill("@spike")
        assert figures(page.locator("#lines td.highest data")) == [8 * MIB]
        before = picture(page, "lifetimes")
        page.get_by_label("Step", exact=True).select_option("3")
        assert picture(page, "lifetimes") != before


def test_both_themes_and_a_fragment_of_nonsense(visit, ranks_page):
    nonsense = "view=99&at=-1&zoom=9-x&by=__proto__&root=length&step=0&sort=x&theme=x&map=7"
    background = "getComputedStyle(document.body).backgroundColor"
    with visit(ranks_page, nonsense) as page:
        assert "at the peak" in page.locator("#instant").inner_text()
        light = page.evaluate(background), picture(page)
        page.locator("#theme").click()
        assert page.evaluate(background) != light[0] and picture(page) != light[1]
        page.wait_for_url(lambda url: "theme=dark" in url)


def test_a_failure_with_its_cause_and_its_fragments(visit, job, report):
    (failure,) = job.json("oom")["failures"]
    with visit(report(job.path)) as page:
        card = page.locator(".finding").first
        assert failure["cause"] == "fragmentation"
        assert failure["reason"][1:] in card.inner_text()
        assert "expandable_segments" in card.inner_text()
        names = "live_bytes", "reserved_bytes", "largest_free_bytes", "limit_bytes"
        assert figures(card.locator("data")) == [failure[name] for name in names]
        shown = figures(page.locator("#addresses .figures data"))
        assert shown == [32 * MIB, 64 * MIB, 32 * MIB, 2 * MIB, 6 * MIB]
        page.locator("#addresses canvas").hover(position={"x": 20, "y": 16})
        assert "2.00 MiB free" in page.locator("#tip").text_content()
        assert "segment of 16.0 MiB at 0x7f0000000000" in page.locator("#tip").text_content()


def test_names_stay_text(visit, job, report, tmp_path):
    (run := tmp_path / "<img src=y>\x1b[2J").symlink_to(job.path)
    path = report(run, "--pid", job.notes["hostile"]["pid"])
    assert "<img" not in path.read_text() and "\x1b" not in path.read_text()
    with visit(path, "by=owner&frames=all") as page:
        page.locator("#timeline canvas").hover()
        text = page.locator("body").inner_text()
        assert f"{MARKUP}@\\x1b[31mred\\x07\\u202e" in page.locator("#instant").inner_text()
        assert MARKUP in page.locator(".code").inner_text()
        assert MARKUP in page.locator("#tip").inner_text()
        assert page.locator("h1").inner_text() == "<img src=y>\\x1b[2J"
        assert not set(text) & set("\x1b\x07\u202e") and page.locator("img").count() == 0


def test_the_policy_forbids_requests_and_other_scripts(browser, ranks_page):
    page = browser.new_page()
    page.goto(ranks_page.as_uri())
    refused = page.evaluate("""() => new Promise((resolve) => {
        const seen = [];
        addEventListener("securitypolicyviolation", (event) => {
            if (seen.push(event.effectiveDirective) === 3) resolve(seen);
        });
        setTimeout(() => resolve(seen), 60000);
        fetch("absent.json").catch(() => {});
        new Image().src = "absent.png";
        document.body.append(Object.assign(document.createElement("script"), {text: "1"}));
    })""")
    assert sorted(refused) == ["connect-src", "img-src", "script-src-elem"]
    page.close()


def test_no_source_leaves_every_line_of_text_out(visit, ranks, ranks_page, report):
    path = report(ranks.path, "--no-source")
    for text in ("kept.append", "loss.backward", sys.executable):
        assert text in ranks_page.read_text() and text not in path.read_text()
    with visit(path) as page:
        assert f"job.py:{line_of(ranks.script, 'leak')}" in page.locator(".leak").first.inner_text()


def test_the_baseline_is_compared_as_by_compare(visit, ranks, tmp_path):
    base, other = (next(p["trace"] for p in ranks.processes if p["rank"] == r) for r in (0, 2))
    expected = api.open(base).compare(other)
    api.open(other).report(path := tmp_path / "report.html", baseline=base, steps=[7])
    with visit(path) as page:
        assert figures(page.locator("#comparison .figures data"))[2] == expected.peak_delta_bytes
        deltas = [site.delta_bytes for site in expected.sites if site.delta_bytes]
        assert figures(page.locator("#comparison .delta data")) == deltas
        assert "Against the baseline" in page.locator("#findings").inner_text()


def test_an_empty_run_and_a_cut_one_say_so_first(visit, ranks, report, tmp_path):
    memscope("run", "-q", "-o", tmp_path / "empty", "true")
    with visit(report(tmp_path / "empty")) as page:
        assert "Nothing was recorded" in page.locator("main > :first-child").inner_text()
        assert page.locator("#empty").is_visible()
    whole = next(ranks.path.glob("*.mstrace")).read_bytes()
    (cut := tmp_path / "cut.mstrace").write_bytes(whole[: len(whole) * 3 // 4])
    (warning, *_) = Recording(cut).json("summary")["warnings"]
    with visit(report(cut)) as page:
        assert warning[1:] in page.locator("main > :first-child").inner_text()


def test_a_folded_run_keeps_its_early_peak_and_shows_only_whole_steps(visit, report, tmp_path):
    source = """
    import memscope
    from kit import drop, make
    for step in range(100):
        drop(make(1 << 26 if step == 2 else 8))
        for size in range(8000):
            drop(make(1 + size))
        memscope.step()
    """
    run = record(tmp_path, source, ("--max-size", "16MiB", sys.executable))
    first_step = run.process["detail_from_step"]
    with visit(report(run.path)) as page:
        assert f"full detail starts in step {first_step}" in page.locator("#warnings").inner_text()
        assert figures(page.locator("#instant h3 data")) == [1 << 26]
        assert figures(page.locator("#lifetimes option"))[0] == first_step + 1 > 3
        page.locator("#timeline canvas").press("Home")
        expect(page.locator("#instant")).to_contain_text("folded")
        page.keyboard.press("End")
        expect(page.locator("#instant")).not_to_contain_text("folded")


def test_a_notebook_shows_it_in_a_frame_of_its_own(visit, ranks, tmp_path):
    shown = api.open(ranks.path)._repr_html_()
    (host := tmp_path / "notebook.html").write_text(f"<meta charset=utf-8>{shown}{shown}<p>after")
    with visit(host, drawn=False) as page:
        frame = page.frame_locator("iframe").first
        frame.get_by_role("button", name="rank 1, cpu").click()
        expect(frame.locator("#timeline h2")).to_contain_text("rank 1")
        expect(page.frame_locator("iframe").last.locator("#timeline h2")).to_contain_text("rank 2")
        assert page.locator("body").inner_text().strip() == "after"
        assert page.evaluate("document.querySelector('iframe').contentDocument") is None


@pytest.mark.parametrize(
    "name", ["snapshots/cuda_transformer_window.pickle", "dumps/memscope_dump_20250428113810.csv"]
)
def test_other_tools_files(visit, report, name):
    if not (source := SHARED / name).exists():
        pytest.skip("the shared files are absent")
    peak = next(p for p in Recording(source).json("peak")["peaks"] if p["layer"] != "driver")
    with visit(report(source)) as page:
        assert figures(page.locator("#instant h3 data")) == [peak["live_bytes"]]


def test_wrong_calls_lose_nothing(ranks, tmp_path):
    trace = next(ranks.path.glob("*.mstrace"))
    before = trace.read_bytes()
    for options, complaint in [
        (["-o", trace], "this is the input"),
        (["-o", tmp_path / "absent/report.html"], "create its folder first"),
        (["--step", "99"], "there is no step 99"),
        (["--step", "x"], "takes a whole number"),
        (["--baseline", tmp_path / "absent"], "absent"),
    ]:
        assert complaint in memscope("report", ranks.path, *options, status=2, cwd=tmp_path).stderr
    assert trace.read_bytes() == before and not list(tmp_path.iterdir())
    with pytest.raises(api.Error, match="no step 0"):
        api.open(ranks.path).report(tmp_path / "report.html", steps=[0])


def test_a_leak_without_tensors_leads_to_the_parts_of_resident_memory(visit, report, tmp_path):
    source = "import memscope\nkept = []\nfor _ in range(30):\n"
    run = record(
        tmp_path, source + "    kept.append(b'x' * (len(kept) + 2**20))\n    memscope.step()\n"
    )
    (process,) = run.json("resident")["processes"]
    with visit(report(run.path, "--no-source")) as page:
        page.get_by_role("button", name="Show resident memory").click()
        parts = figures(page.locator("#resident-parts ol").first.locator("data"))
        assert sum(parts) == process["resident_bytes"]
        assert max(parts) == process["parts"]["python"]
        assert "kept.append" not in page.content()


@pytest.mark.slow
def test_a_prediction_is_drawn_against_the_batch_with_its_budget(visit, tmp_path):
    job = "import memscope, sys; from kit import drop, make; size = int(sys.argv[1]) << 20; "
    job += "[(drop(make(size)), memscope.step()) for _ in range(3)]"
    options = "--vary", "batch=2,4", "--budget", "40MiB", "--page", tmp_path / "fit.html"
    memscope("fit", *options, "--", sys.executable, "-c", job, "{batch}", MARKUP, cwd=tmp_path)
    with visit(tmp_path / "fit.html") as page:
        expect(page.locator("#prediction")).to_contain_text("budget of 40.0 MiB is 40")
        expect(page.locator("#fit code")).to_contain_text(f"40 '{MARKUP}'")
        chart = page.locator("#fit canvas")
        chart.hover(position={"x": chart.bounding_box()["width"] - 16, "y": 100})
        expect(page.locator("#tip")).to_have_text("batch 50 · predicted peak 50.0 MiB")
        reddest_row = """canvas => {
            const { width, height } = canvas;
            const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
            const rows = Array(height).fill(0);
            for (let i = 0; i < data.length; i += 4)
                rows[Math.floor(i / 4 / width)] += data[i] > data[i + 2] + 80;
            return rows.indexOf(Math.max(...rows));
        }"""
        top, bottom = 26, chart.bounding_box()["height"] - 24  # these are 52.5 MiB and 0
        assert chart.evaluate(reddest_row) == pytest.approx(
            bottom - (bottom - top) * 40 / 52.5, abs=2
        )
