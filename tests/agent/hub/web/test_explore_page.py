"""A hub plots a calibration's stored scans."""

from playwright.sync_api import expect

from tests.support.browser import job_ends, live, look, press
from tests.support.calibration import HOME, mill, run, simulated_wheat
from tests.support.pages import Visitor

OLD, NEW = simulated_wheat(1, 50, 2025), simulated_wheat(2, 12, 2026)


def test_stored_scans_are_plotted_in_a_sandbox(page, tmp_path, database_url):
    with mill(tmp_path, OLD, NEW, "--database", database_url) as at, Visitor(at.hub) as visitor:
        assert "raise “From the last days”" in run(visitor, f"{HOME}/start/explore", days="0")
        sheet = NEW[["sample", "protein"]][:5].to_csv(index=False).encode()
        run(visitor, f"{HOME}/lab/upload", {"lab": ("lab.csv", sheet)})
        live(page, f"{at.hub.url}{HOME}")
        page.locator("#explore").get_by_label("Preprocessing").fill("snv,d1:11")
        look(page, "explore-form")
        press(page, "Explore")
        assert job_ends(page).startswith("Drew 12 scans")
        press(page, "See the plots")
        page.get_by_label("Find").fill(NEW["sample"][3])
        expect(page.locator("#pointed")).to_contain_text(f"protein (%): {NEW.protein[3]:.4g}")
        expect(page.locator("#treated")).to_contain_text("After snv,d1:11")
        expect(page.locator("#placed")).to_be_visible()
        assert page.evaluate("window.origin") == "null"
        look(page, "explore-hub")
        policy = visitor.get(page.url).headers["content-security-policy"]
        assert policy.startswith("sandbox allow-scripts; ")
        assert "default-src 'none'" in policy
        assert visitor.get(page.url.replace("north-mill", "south-mill")).status_code == 404
