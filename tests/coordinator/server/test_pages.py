"""The pages in a real browser: directly, over TLS, and behind nginx under a prefix."""

import re
import shutil
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from support.commands import invoke
from support.network import Target, signed
from support.peer import hangs, peer, sends
from support.processes import free_port
from support.service import cox_model, served
from support.small_network import MARKUP, hostile_model, model_of, rows_of, saved_fit, study_of
from transsmap_shared.service.tls import client_context

PHONE = {"width": 340, "height": 700}
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
UNLABELLED = """[...document.querySelectorAll('input:not([type=hidden]), select')]
    .filter(field => !field.labels.length && !field.ariaLabel).length"""
NGINX = """
daemon off; master_process off; pid {folder}/nginx.pid; events {{}}
http {{
    access_log {folder}/access.log;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {certs}/localhost.crt; ssl_certificate_key {certs}/localhost.key;
        location /studies/trial/ {{ proxy_pass {behind}/; {more} }}
    }}
}}
"""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def certs(tmp_path_factory):
    invoke("certs", folder := tmp_path_factory.mktemp("certs"), "localhost")
    return folder


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    target = Target(tmp_path_factory.mktemp("target"))
    with peer(sends(signed("MN"))) as source:
        target.set_config(
            sources={"MN": {"url": source.url}, "KY": {"file": "lost.json"}}, seed=3, method="refit", deadline=600
        )
        with served(target) as up:
            up.source = source
            up.keep(model_of("binomial"), "risk")
            yield up


@pytest.fixture
def page(browser):
    """A phone. It asks nothing of another host, and breaks no rule of the pages' own policy."""
    with browser.new_context(viewport=PHONE, ignore_https_errors=True) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(60_000)
        page.route(
            lambda url: "://127.0.0.1:" not in url, lambda route: (faults.append(route.request.url), route.abort())
        )
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        yield page
        assert not faults


@contextmanager
def nginx(folder, certs, behind, more=""):
    port, config = free_port(), folder / "nginx.conf"
    config.write_text(NGINX.format(folder=folder, port=port, certs=certs, behind=behind, more=more))
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin") or pytest.skip("needs nginx")
    with subprocess.Popen([program, "-c", config, "-e", "stderr"]) as process:
        try:
            while process.poll() is None and not (folder / "nginx.pid").exists():
                time.sleep(0.02)
            yield f"https://127.0.0.1:{port}/studies/trial"
        finally:
            process.terminate()


def sign_in(page, url, token):
    page.goto(f"{url}/")
    page.get_by_label("Token").fill(token)
    press(page, "Sign in")


def press(page, name, role="button"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.click()
    assert page.evaluate(OVERFLOW) == 0 and page.evaluate(UNLABELLED) == 0


def predict_by_keyboard(page, dose="123.25"):
    page.get_by_label("dose").focus()
    with page.expect_navigation():
        for text, key in [(dose, "Tab"), ("b", "Tab"), ("61", "Enter")]:
            page.keyboard.type(text)
            page.keyboard.press(key)
    return page.locator(".result").inner_text()


def test_a_clinician_gets_a_risk_in_words_by_keyboard_and_no_value_is_kept(page, up):
    sign_in(page, up.url, up.tokens["predict"])
    expect(page.get_by_label("dose")).to_have_accessible_name("dose (mg)")
    expect(page.get_by_label("dose")).to_have_accessible_description(re.compile(r"Fitted on \d+ to \d+"))
    said, patient = predict_by_keyboard(page), {"dose": [123.25], "ward": ["b"], "age": [61]}
    (risk,), ((low,), (high,)) = model_of("binomial").predict(patient), model_of("binomial").predict_interval(patient)
    for words in (
        "Risk that y is ill",
        f"{risk * 100:.0f} in 100",
        f"{low:.0%} to {high:.0%}",
        "approved by ana",
    ):
        assert words in said
    assert re.search(r"What drove it\s+dose\s+123.25 mg\s+raises it", said) and "Warning" not in said
    expect(page.locator(".result")).to_be_focused()
    assert page.evaluate(OVERFLOW) == 0
    press(page, "Next patient", "link")
    assert re.search("Warning: .*'dose'", predict_by_keyboard(page, "191.75"))
    assert page.url == f"{up.url}/ward"
    assert not re.search(r"123\.25|191\.75", up.service.log + up.analyst.get("/metrics").text)
    assert page.goto(f"{up.url}/analyst").status == 403
    press(page, "Sign out")
    assert page.goto(f"{up.url}/ward").status == 401


def labelled_model(unit="mg/dL"):
    linear = {
        "dose": {"unit": unit, "label": "Bilirubin", "help": "The latest value."},
        "ward": {"levels": ["a", "b", "c"], "label": "Unit", "level_labels": {"b": "burns"}},
    }
    outcome = {"column": "y", "family": "binomial", "levels": ["well", "ill"], "label": "the state"}
    rows = rows_of("binomial")
    return saved_fit(study_of(outcome=outcome, linear=linear), rows.assign(dose=rows.dose / 80))


def retype(page, label, text, submit=True):
    page.locator("main").get_by_label(label).click(click_count=3)
    page.keyboard.type(text)
    if submit:
        with page.expect_navigation():
            page.keyboard.press("Enter")


def test_the_form_scores_what_was_typed_and_never_shows_a_figure_for_other_values(page, up):
    up.keep(model := labelled_model(), "labelled")
    sign_in(page, up.url, up.tokens["predict"])
    expect(page.get_by_label("Bilirubin")).to_have_accessible_description(re.compile("The latest value"))
    page.get_by_label("Unit").select_option(label="burns")
    retype(page, "age", "61", submit=False)
    retype(page, "Bilirubin", "1,2", submit=False)
    page.mouse.wheel(0, 120)
    page.keyboard.press("ArrowDown")
    press(page, "Predict")
    (risk,), figure = model.predict({"dose": [1.2], "ward": ["b"], "age": [61]}), page.locator(".figure")
    expect(figure).to_have_text(f"{risk:.0%}")
    expect(page.locator(".result")).to_contain_text("Risk that the state is ill")
    expect(page.locator(".result")).to_contain_text("Bilirubin 1.2 mg/dL; Unit burns; age 61")
    assert "dose" not in page.locator("body").inner_text()

    retype(page, "age", "6", submit=False)
    expect(figure).to_be_hidden()
    expect(page.get_by_role("status")).to_contain_text("The values have changed")
    page.keyboard.type("1")
    expect(figure).to_be_visible()
    page.locator("select").select_option("c")
    expect(figure).to_be_hidden()

    retype(page, "Bilirubin", "21")
    expect(page.get_by_label("Bilirubin")).to_have_accessible_description(re.compile(r"Is it in mg/dL\?"))
    expect(page.locator("[aria-invalid]")).to_have_count(1)
    expect(page.locator(".result")).to_have_count(0)
    page.get_by_label("I have checked").check()
    press(page, "Predict")
    expect(page.locator(".result")).to_contain_text("This is a guess")
    assert not figure.count()
    retype(page, "age", "580")
    expect(page.get_by_role("alert")).to_contain_text("Check Bilirubin, age")

    retype(page, "age", "61", submit=False)
    retype(page, "Bilirubin", "1.2", submit=False)
    up.keep(labelled_model("µmol/L"), "other units")
    press(page, "Predict")
    expect(page.get_by_role("alert")).to_contain_text("Another model was approved")
    assert [page.locator("main").get_by_label(each).input_value() for each in ("Bilirubin", "age")] == ["", "61"]
    assert not page.locator(".result").count()
    up.store.approve("risk", up.store.tokens.all()[0])


def test_an_old_browser_behind_nginx_signs_in_and_comes_to_the_page_that_it_asked_for(page, up, certs, tmp_path):
    with nginx(tmp_path, certs, up.url, 'proxy_set_header Sec-Fetch-Site "";') as url:
        page.goto(f"{url}/analyst/models/risk/")
        for token in ("tsm_mistyped", up.tokens["analyst"]):
            page.get_by_label("Token").fill(token)
            press(page, "Sign in")
        assert page.url == f"{url}/analyst/models/risk"
        page.goto(f"{url}/ward/?model=risk")
        assert "in 100" in predict_by_keyboard(page)
        page.context.clear_cookies()
        press(page, "Predict")
        page.get_by_label("Token").fill(up.tokens["predict"])
        press(page, "Sign in")
        assert page.url == f"{url}/ward?model=risk"
        assert page.goto(f"{url}/ward/nothing").status == 404
        expect(page.get_by_role("alert")).to_contain_text("no page")
    form = {"token": up.tokens["analyst"], "next": "//elsewhere.example"}
    assert up.client().post("/sign-in", data=form).headers["Location"] == "./analyst"
    assert up.client().post("/sign-in", data=form, headers={"Origin": "https://elsewhere.example"}).status_code == 403


def test_an_analyst_fits_compares_approves_validates_and_goes_back_behind_nginx(page, up, certs, tmp_path):
    with nginx(tmp_path, certs, up.url) as url:
        sign_in(page, url, up.tokens["analyst"])
        (cookie,) = page.context.cookies()
        assert [cookie[key] for key in ("httpOnly", "secure", "sameSite", "path")] == [
            True,
            True,
            "Lax",
            "/studies/trial",
        ]
        expect(page.get_by_label("Method")).to_have_value("refit")
        up.source.behaviour = hangs
        press(page, "Start a fit")
        expect(page.get_by_role("status")).to_contain_text("Pulling")
        press(page, "Cancel the fit")
        expect(page.locator("h1")).to_have_text("The fit was cancelled")
        up.source.behaviour = sends(signed("MN"))
        press(page, "Models", "link")
        press(page, "Start a fit")
        expect(page.locator(".verdict")).to_contain_text("KY was left out")
        fitted = page.url.rpartition("/")[2]
        assert up.ward.get("/v1/models/current/inputs").json()["model"] == "risk"
        press(page, "Open the report", "link")
        expect(page.locator("#weights")).to_contain_text("MN")
        page.go_back()
        press(page, "Compare with the current model", "link")
        expect(page.locator(".compared")).to_contain_text("site 1")
        press(page, "Approve")
        assert up.ward.get("/v1/models/current/inputs").json()["model"] == fitted
        press(page, "Models", "link")
        expect(page.locator(".causes")).to_contain_text("lost.json")
        press(page, "risk", "link")
        table = {"name": "../new rows.csv", "mimeType": "text/csv"}
        page.get_by_label("Table").set_input_files(table | {"buffer": b"y,dose\nill,3\n"})
        press(page, "Validate")
        expect(page.get_by_role("alert")).to_contain_text("ward")
        page.go_back()
        page.get_by_label("Table").set_input_files(table | {"buffer": rows_of("binomial", seed=5).to_csv().encode()})
        press(page, "Validate")
        expect(page.locator("body")).to_contain_text("AUC")
        page.go_back()
        press(page, "Go back to this model")
        page.goto(f"{url}/analyst/models/{fitted}")
        page.get_by_text("Delete this model").click()
        press(page, "Delete it for good")
        press(page, "Record", "link")
        deeds = "deleted.*approved risk.*validated risk.*approved.*fitted.*cancelled a fit"
        assert re.search(deeds, page.locator("tbody").inner_text(), re.DOTALL)
        press(page, "Predict", "link")
        assert "in 100" in predict_by_keyboard(page)
        press(page, "Sign out")
        assert cookie["name"] not in [each["name"] for each in page.context.cookies()]
    assert all("/studies/trial/" in line.split('"')[1] for line in (tmp_path / "access.log").read_text().splitlines())


def test_a_running_fits_page_outlasts_a_failed_poll_and_never_reloads_over_its_cancel_button(page, up, monkeypatch):
    def answer_polls(how):
        """With `how`, until the page has taken two such answers and asks again."""
        page.route(here, lambda route: how(route) if route.request.resource_type == "fetch" else route.fallback())
        for _ in range(3):
            page.wait_for_event("request", lambda request: request.resource_type == "fetch")

    monkeypatch.setattr(up.source, "behaviour", hangs)
    sign_in(page, up.url, up.tokens["analyst"])
    press(page, "Start a fit")
    here, loads = page.url, []
    page.on("request", lambda request: request.is_navigation_request() and loads.append(request.url))
    answer_polls(lambda route: route.abort())
    page.route(f"{here}/cancel", lambda route: route.fulfill(status=204))  # the page stays, as for a slow answer
    page.get_by_role("button", name="Cancel the fit").click(no_wait_after=True)
    answer_polls(lambda route: route.fulfill(body="<h1>The fit was cancelled</h1>"))
    assert loads == [f"{here}/cancel"]
    assert up.analyst.delete(f"/v1/fits/{here.rpartition('/')[2]}").json()["state"] == "cancelled"


def test_the_api_page_fills_in_bodies_that_work_behind_nginx(page, up, certs, tmp_path):
    def tried(path):
        operation = page.locator(f".opblock-post:has([data-path='{path}'])")
        operation.locator(".opblock-summary-control").click()
        operation.get_by_role("button", name="Try it out").click()
        with page.expect_response(re.compile("/v1/")) as reply:
            operation.get_by_role("button", name="Execute").click()
        return reply.value.json()

    assert "dose" not in up.stranger.get("/openapi.json").text
    page.set_viewport_size({"width": 1200, "height": 900})
    with nginx(tmp_path, certs, up.url) as url:
        page.goto(f"{url}/docs")
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".auth-container input").fill(up.tokens["analyst"])
        with page.expect_response(re.compile("openapi.json")):
            page.locator(".auth-btn-wrapper .authorize").click()
        page.locator(".btn-done").click()
        assert 0 < tried("/v1/models/{id}/predictions")["predictions"][0] < 1
        assert [tried_fit[key] for tried_fit in [tried("/v1/fits")] for key in ("method", "seed")] == ["refit", 3]


def test_over_tls_the_cookie_is_secure_and_ends_with_the_token(page, certs, tmp_path):
    target = Target(tmp_path)
    target.set_config(tls={"cert": str(certs / "localhost.crt"), "key": str(certs / "localhost.key")})
    with served(target, client_context(certs / "ca.crt")) as up:
        ends = datetime.now(UTC) + timedelta(minutes=10)
        sign_in(page, up.url, token := up.store.tokens.issue("locum", role="predict", expires=ends))
        expect(page.locator("h1")).to_have_text("No model is in use")
        (cookie,) = page.context.cookies()
        assert cookie["secure"] and cookie["expires"] == pytest.approx(ends.timestamp(), abs=30)
        assert token[-20:] not in cookie["value"] and page.evaluate("document.cookie") == ""
        up.keep(model_of("poisson"), "count")
        page.reload()
        page.get_by_label("years").fill("2")
        assert "9 in 10 such patients" in predict_by_keyboard(page)
        up.keep(cox_model(), "cox")
        press(page, "Next patient", "link")
        page.get_by_label("Risk by (days)").fill("30")
        (risk,) = cox_model().predict({"dose": [123.25], "ward": ["b"], "age": [61]}, at=30)
        assert re.search(rf"Risk of y by 30 days\s+{risk:.0%}", predict_by_keyboard(page))
        up.store.tokens.revoke("locum")
        press(page, "Predict")
        expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_names_stay_text(page, up):
    up.keep(hostile_model(), "hostile", approve=False)
    sign_in(page, up.url, up.store.tokens.issue(MARKUP, role="analyst"))
    for path in (
        "analyst/models/hostile",
        "analyst/compare?model=risk&model=hostile",
        "analyst/record",
        "ward?model=hostile",
    ):
        assert page.goto(f"{up.url}/{path}").ok and page.evaluate(OVERFLOW) == 0
        assert MARKUP in page.locator("body").inner_text() and not page.locator("script, img").count()
    page.locator("select").select_option(MARKUP)
    for field in page.locator("[inputmode]").all():
        field.fill("60")
    press(page, "Predict")
    expect(page.locator("main")).to_contain_text(re.compile("not approved.*What drove it", re.DOTALL))
    assert not page.locator("script:not([nonce]), img").count()


def test_a_stranger_learns_nothing_and_a_source_cannot_sign_in(up):
    paths = ["/", "/ward", "/analyst", "/analyst/record", "/analyst/compare", "/analyst/fits/x"]
    replies = [
        up.stranger.get(path) for path in paths + [f"/analyst/models/risk{end}" for end in ("", "/report", "/file")]
    ]
    assert [reply.status_code for reply in replies] == [200] + [401] * 8
    tokens = ["tsm_guess", up.store.tokens.issue("MN", role="source"), "x" * 2000]
    replies += [up.stranger.post("/sign-in", data={"token": token}) for token in tokens]
    assert [reply.status_code for reply in replies[-3:]] == [401, 403, 413]
    assert all(name.endswith("_form") for name in up.stranger.cookies)
    assert all(
        'name="token"' in reply.text and not re.search("trial|dose|MN|tsm_guess", reply.text) for reply in replies
    )


def test_a_form_from_another_site_or_session_does_nothing(up):
    def signed_in():
        client = up.client()
        first = client.post("/sign-in", data={"token": up.tokens["analyst"]}, follow_redirects=True)
        return client, {"_csrf": re.search('name="_csrf" value="(.*?)"', first.text)[1]}

    (client, own), (_, another), retire = signed_in(), signed_in(), "/analyst/models/risk/retire"
    elsewhere = [{"Sec-Fetch-Site": "same-site"}, {"Origin": "https://elsewhere.example"}]
    replies = [client.post(retire, data=form) for form in ({}, another, {"_csrf": "é"})]
    replies += [client.post(retire, data=own, headers=headers) for headers in elsewhere]
    replies += [up.stranger.post("/sign-in", data={"token": up.tokens["analyst"]}, headers=elsewhere[0])]
    assert {reply.status_code for reply in replies} == {403}
    assert client.post("/v1/models/risk/retire").status_code == 401
    assert up.ward.get("/v1/models/risk/inputs").status_code == 200
    bad = client.post("/ward?model=risk", data=own | {"dose": "nan", "ward": "z", "age": "61"})
    assert bad.status_code == 422 and "Choose one from the list" in bad.text
    cookies = dict(client.cookies)
    client.post("/sign-out", data=own)
    client.cookies.update(cookies)
    assert client.get("/analyst").status_code == 401
