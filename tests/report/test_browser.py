import pytest
from report.browser import CHROMIUM, chromium
from report.runs import make_awkward_run

from mmssl.report.page import write_report


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
def test_the_page_needs_no_network_and_fits_a_phone(tmp_path):
    make_awkward_run(tmp_path, ["W" * 200, "<img src=a.png>", "<script>a()</script>", "自転車" * 30])
    write_report(tmp_path)
    page = tmp_path / "report.html"
    with chromium() as tab:
        for width in (360, 1280):
            tab.open(page, width)
            tab.evaluate("document.querySelectorAll('details').forEach(part => part.open = true), 0")
            assert tab.evaluate("document.documentElement.scrollWidth") == width
            hidden = "[...document.querySelectorAll('.scroll')].map(table => table.scrollWidth - table.clientWidth)"
            assert set(tab.evaluate(hidden)) == {0}
            assert tab.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * (2 + 32 + 4)
            assert tab.evaluate("document.scripts.length") == 0
            urls = [event["request"]["url"] for event in tab.seen("Network.requestWillBeSent")]
            assert [url for url in urls if not url.startswith("data:")] == [page.as_uri()]
            assert tab.seen("Log.entryAdded") == []  # where a request that the page's policy blocked would show
