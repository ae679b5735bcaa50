"""The page, in a real browser. A frame around it runs each test's script, which the page's own policy would refuse."""

import html
import json
import os
import re
import subprocess

import pytest
from msgspec.structs import replace

from gpucensus import save
from gpucensus.cli.render.fleet_page import render_page
from gpucensus.fleet.grouping import Sorter
from gpucensus.model.findings import Finding
from tests.clusters import SLOTS, h100_node, narrow_link, with_api_device, without
from tests.support import gpucensus, need_program

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --allow-file-access-from-files --dump-dom""".split()
FRAME = """<iframe src="page.html" width="{width}" height="900"></iframe><pre></pre><script>
onload = () => {{
  const view = frames[0], page = view.document, all = (query) => [...page.querySelectorAll(query)];
  const cell = (name) => all("#map a").find((each) => each.title === name);
  const fits = page.documentElement.scrollWidth <= view.innerWidth;
  document.querySelector("pre").textContent = JSON.stringify((() => {{ {script} }})());
}};</script>"""
HOSTILE = "\"'><img src=x onerror=document.title=1>{{7*7}}&amp;"


def in_browser(folder, script, width=1280):
    (folder / "frame.html").write_text(FRAME.format(script=script, width=width))
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [need_program("chromium"), *FLAGS, *as_root, f"--user-data-dir={folder}/profile"]
    done = subprocess.run([*command, (folder / "frame.html").as_uri()], capture_output=True, text=True, timeout=200)
    answer = re.search(r"<pre>(.+?)</pre>", done.stdout, re.DOTALL)
    assert answer, done.stderr
    return json.loads(html.unescape(answer[1]))


def test_ten_thousand_nodes_stay_readable(tmp_path):
    sorter = Sorter()
    sorter.add("gpu00001", h100_node())
    sorter.add("gpu07017", h100_node(slots=without("0000:c1:00.0")))
    sorter.add("gpu09203", narrow_link(h100_node()))
    sorter.fail("gpu05000", "no answer within 60 s")
    fleet = sorter.fleet()
    rest = tuple(f"gpu{number:05}" for number in range(1, 10_001) if number not in (5000, 7017, 9203))
    page = render_page(replace(fleet, groups=(replace(fleet.groups[0], nodes=rest), *fleet.groups[1:])))
    (tmp_path / "page.html").write_text(page, encoding="utf-8")
    seen = in_browser(
        tmp_path,
        """const colour = (name) => view.getComputedStyle(cell(name)).backgroundColor;
        const colours = ["gpu00001", "gpu05000", "gpu07017", "gpu09203"].map(colour);
        const find = page.getElementById("find"), box = cell("gpu07017").getBoundingClientRect();
        find.value = "GPU07017";
        find.dispatchEvent(new view.Event("input"));
        return {
          cells: all("#map a").length, colours: new Set(colours).size, fits, side: Math.min(box.width, box.height),
          height: page.getElementById("map").offsetHeight, hits: all(".hit").map((each) => each.title),
          status: page.getElementById("status").textContent, group: all(cell("gpu07017").hash)[0].innerText,
        };""",
    )
    assert (seen["cells"], seen["colours"], seen["fits"]) == (10_000, 4, True)
    assert seen["side"] >= 9 and seen["height"] < 1300
    assert (seen["hits"], seen["status"]) == (["gpu07017"], "gpu07017: group 3")
    assert all(text in seen["group"] for text in ("0000:c1:00.0 is missing", "96.00.74.00.01", "SW18", "Findings"))
    assert len(page) < 1_000_000 and not re.search(r"src=|url\(|href=\"[^#]", page)


@pytest.mark.parametrize("width", [1280, 390])
def test_names_from_nodes_stay_text(tmp_path, width):
    (nodes := tmp_path / "nodes").mkdir()
    name = f"</script></style>{HOSTILE}"
    save(h100_node(), nodes / "n1.json")
    save(h100_node(), nodes / f"n2{'x' * 200}\u202e.json")
    odd = with_api_device(h100_node(driver=name), "nvml", SLOTS[0], name=name)
    save(odd, nodes / f"{HOSTILE}.json")
    (nodes / "n3.failed").write_text(name)
    assert gpucensus("fleet", "--from", nodes, "--html", tmp_path / "page.html").returncode == 1
    script = """return {
      elements: all("img, script, style").length, titles: all("#map a").map((each) => each.title), fits,
      text: page.body.textContent, ran: !page.getElementById("find").hidden,
    };"""
    seen = in_browser(tmp_path, script, width)
    assert (seen["elements"], seen["ran"], seen["fits"]) == (2, True, True)
    assert HOSTILE in seen["titles"]
    assert f"driver version {name}" in seen["text"] and f"failed {name}" in seen["text"]
    assert "\u202e" not in seen["text"]


def test_findings_are_shown_as_text_with_their_fixes():
    sorter = Sorter()
    sorter.add("n1", h100_node())
    fleet = sorter.fleet()
    finding = Finding("some-id", "error", "<b>summary", evidence=("<i>evidence",), fix=("a && b",))
    page = render_page(replace(fleet, groups=(replace(fleet.groups[0], findings=(finding,)),)))
    assert all(text in page for text in ("&lt;b&gt;summary", "&lt;i&gt;evidence", "a &amp;&amp; b"))
