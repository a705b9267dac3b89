"""`backstory ui` in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from support import posix_only
from support.web_server import HOSTILE, hostile_shop, serving

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [posix_only, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    shop = hostile_shop(tmp_path_factory.mktemp("browser"))
    with serving(shop) as ui, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu"])
        yield shop, ui, browser
        browser.close()


@pytest.fixture
def shop(site):
    return site[0]


@pytest.fixture
def page(site):
    """A test also fails on a script's error, a breach of the policy, or a request to elsewhere."""
    _, ui, browser = site
    page, faults = browser.new_page(base_url=ui.origin), []
    page.on("pageerror", faults.append)
    page.on("console", lambda one: "status of 40" in one.text or faults.append(one.text))
    page.on("request", lambda one: f":{ui.port}/" in one.url or faults.append(one.url))
    page.goto(ui.url)
    yield page
    page.close()
    assert faults == []


def press(page, keys):
    with page.expect_navigation():
        page.keyboard.press(keys)


@pytest.mark.slow
def test_search_and_open_a_session_whose_script_is_shown_as_text(page):
    page.goto("/digest")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_in_viewport()
    page.keyboard.press("/")
    page.keyboard.type("make command")
    press(page, "Enter")
    expect(page.get_by_role("searchbox")).to_have_value("make command")
    page.locator("a[href^='/session']").first.click()

    expect(page.locator(".said.user").last).to_contain_text(f"Prompt {HOSTILE}")
    expect(page.locator(".prose")).to_contain_text(f"Answer {HOSTILE}")
    expect(page.locator(".prose")).to_contain_text("[go](javascript:window.ran=1)")
    expect(page.locator(".prose strong")).to_have_text("Bold")
    expect(page.locator(".diff .added")).to_be_hidden()
    page.locator("summary", has_text="edited").click()
    expect(page.locator(".diff .added")).to_be_visible()
    expect(page.locator(".diff .added")).to_have_text(f"New {HOSTILE}")
    assert page.evaluate("window.ran") is None


@pytest.mark.slow
def test_a_task_moves_by_keyboard_by_dragging_and_by_its_menu(page, shop):
    id = shop.tasks.add("Ship it").id
    card = page.locator(f"#task-{id}")
    page.goto("/board")

    card.get_by_role("link").focus()
    press(page, "Shift+ArrowRight")
    expect(page.locator(f"#in_progress #task-{id} > a")).to_be_focused()
    assert shop.task(id).state == "NEXT"

    with page.expect_navigation():
        card.drag_to(page.locator("#done h2"))
    expect(page.get_by_role("status")).to_have_text("“Ship it” is now done.")
    assert shop.task(id).state == "DONE"

    card.locator("summary").click()
    assert card.locator("form").evaluate("menu => menu.scrollWidth <= menu.clientWidth")
    card.get_by_role("button", name="Blocked").click()
    page.keyboard.type("No key / no door")
    press(page, "Enter")
    assert shop.task(id).blocked_reason == "No key / no door"


@pytest.mark.slow
def test_a_fact_is_pinned_and_edited_and_keeps_its_text(page, shop):
    page.goto("/facts")
    row = page.get_by_role("listitem").filter(has_text=f"Fact {HOSTILE}")

    row.get_by_role("button", name="Pin").click()
    expect(row.get_by_role("button", name="Unpin")).to_be_focused()
    row.get_by_role("link").click()
    page.get_by_label("Description").fill("Mended")
    press(page, "Enter")

    fact = shop.facts.get("bad")
    assert (fact.pinned, fact.description, fact.body) == (True, "Mended", f"Body {HOSTILE}")


@pytest.mark.slow
def test_every_view_fits_a_phone_and_follows_the_dark_setting(page, shop):
    def background():
        return page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.set_viewport_size({"width": 375, "height": 700})
    paths = (
        "/ /?q=script /session?ref=worker /board /graph /facts /fact?ref=bad /review /digest /why"
    )

    for path in (*paths.split(), f"/task?ref={shop.task('Title').id}"):
        assert page.goto(path).ok
        assert page.evaluate("[document.documentElement.scrollWidth, window.ran]") == [375, None], (
            path
        )


@pytest.mark.slow
def test_the_address_works_as_a_link_on_another_site(page, site):
    ui = site[1]
    page.goto(f"http://localhost:{ui.port}/")  # To a browser, that is not the site 127.0.0.1.
    page.context.clear_cookies()

    page.evaluate("url => { location.href = url }", ui.url)

    expect(page.get_by_role("searchbox")).to_be_visible()
    assert page.url == f"{ui.origin}/"
