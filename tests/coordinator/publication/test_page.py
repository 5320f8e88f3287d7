import zipfile

from support.network import Target
from support.service import served
from support.site import make_rows


def test_an_analyst_publishes_from_the_models_page_and_a_repeat_is_refused(browser, tmp_path):
    target = Target(tmp_path / "target")
    target.set_config(site="here", method="refit")
    make_rows(90, seed=8).write_csv(tmp_path / "new.csv")
    with served(target) as up, browser.new_context() as context:
        page, first, second = context.new_page(), up.fit(), up.fit(seed=5)
        page.set_default_timeout(120_000)
        page.goto(f"{up.url}/")
        page.get_by_label("Token").fill(up.tokens["analyst"])
        with page.expect_navigation():
            page.get_by_role("button", name="Sign in").click()
        page.goto(f"{up.url}/analyst/models/{first}/publish")
        page.get_by_label("Rows to validate on").set_input_files(tmp_path / "new.csv")
        with page.expect_download() as saved:
            page.get_by_role("button", name="Publish and download").click()
        with zipfile.ZipFile(saved.value.path()) as archive:
            assert archive.namelist() == ["model.md", "report.html"] and b"On new rows" in archive.read("report.html")
        page.goto(f"{up.url}/analyst/models/{second}/publish")
        with page.expect_navigation():
            page.get_by_role("button", name="Publish and download").click()
        assert "differ from theirs by only 0 people" in page.inner_text("main")
        assert [(each["holder"], each["model"]) for each in up.store.record(9, 0, action="published")] == [
            ("ana", first)
        ]
