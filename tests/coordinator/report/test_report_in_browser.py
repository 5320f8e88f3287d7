import numpy as np
import pytest

from support.small_network import MARKUP, crowded_model, hostile_model, model_of, rows_of, wide_model
from transsmap_coordinator.report import render_report, render_summary, render_validation

MODELS = {
    "no source": lambda: model_of(sources=0),
    "one source": lambda: model_of("log", 1),
    "fifteen sources": lambda: model_of("poisson", 15),
    "yes or no": lambda: model_of("binomial"),
    "time to an event": lambda: model_of("cox"),
    "a thousand sources": crowded_model,
    "300 coefficients": wide_model,
    "hostile names": hostile_model,
}


def validation_page(kind):
    new = rows_of(kind, 400, seed=1).assign(unit=[MARKUP, "W" * 100] * 200)
    threshold = None if kind == "gaussian" else 0.4
    return render_validation(model_of(kind), model_of(kind).validate(new, by="unit", threshold=threshold))


PAGES = {name: lambda model=model: render_report(model()) for name, model in MODELS.items()}
PAGES |= {f"validating {kind}": lambda kind=kind: validation_page(kind) for kind in ("gaussian", "cox")}
PHONE, PAPER, DESK = 340, 672, 1200  # pixels; paper is A4 within its margins
OVERFLOW = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
COLLISIONS = """() => [...document.querySelectorAll('.plot')].flatMap(plot => {
    const boxes = [...plot.querySelectorAll('text')].map(text => [text.textContent, text.getBoundingClientRect()]);
    const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    return boxes.filter(([, a], i) => a.left < 0 || boxes.slice(0, i).some(([, b]) => meet(a, b))).map(([t]) => t);
})"""


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True) as context:
        yield context.new_page()


@pytest.mark.parametrize("name", PAGES)
def test_the_report_fits_a_phone_a_desk_and_paper_and_asks_for_nothing(page, tmp_path, name):
    file, requests, complaints = tmp_path / "report.html", [], []
    file.write_text(PAGES[name](), encoding="utf-8")
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(file.as_uri())
    for width, media in [(PHONE, "screen"), (DESK, "screen"), (PAPER, "print")]:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert page.evaluate(OVERFLOW) == 0, width
        assert page.evaluate(COLLISIONS) == [], width
    assert (requests, complaints) == ([file.as_uri()], [])
    assert page.locator("script, img, iframe").count() == 0


@pytest.mark.parametrize("render", [render_report, render_summary])
def test_names_stay_text(page, render):
    page.set_content(render(hostile_model()))
    text = page.inner_text("body")
    assert MARKUP in text and "\u202e" not in text and "\x1b" not in text
    assert page.locator("script, img").count() == 0


def test_a_curve_is_drawn_where_its_axes_say(page):
    model = model_of()
    page.set_content(render_report(model))
    drawn = page.locator("#curves polyline.curve.ours").evaluate(
        "line => [...line.points].map(point => point.matrixTransform(line.getScreenCTM())).map(p => [p.x, p.y])"
    )
    ages = np.linspace(*model.evidence.spans["age"], len(drawn))
    effects = model.predict({"age": ages, "dose": 0 * ages + 100, "ward": ["a"] * len(ages)})
    for side, (anchor, values) in enumerate([("middle", ages), ("end", effects - effects[len(ages) // 2])]):
        ticks = page.locator(f"#curves text[text-anchor={anchor}]").evaluate_all(
            "all => all.map(t => [t.textContent.replace('−', '-'), t.previousElementSibling.getBoundingClientRect()])"
        )
        (first, start), *_, (last, end) = [(float(label), box["xy"[side]]) for label, box in ticks]
        expected = [start + (value - first) / (last - first) * (end - start) for value in values]
        assert [point[side] for point in drawn] == pytest.approx(expected, abs=1)
