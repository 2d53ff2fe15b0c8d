"""Operate the labelling page in a Playwright `Page` or a `FirefoxPage`."""

from contextlib import contextmanager

DESKTOP = {"viewport": {"width": 1280, "height": 720}}
PHONE = {"viewport": {"width": 360, "height": 740}}
TIMEOUT_MS = 300_000  # The first screen may wait for the network to be compiled.


@contextmanager
def open_context(browser, **options):
    """Yield a browser profile. A script error or a CSP violation fails the test."""
    errors = []

    def check_console_message(message):
        if "Content Security Policy" in message.text.replace("-", " "):
            errors.append(message.text)

    with browser.new_context(**DESKTOP | options) as context:
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("console", check_console_message)
        yield context
    assert not errors


def open_page(context, url):
    """Return a new tab of a Playwright context, once it shows images."""
    page = context.new_page()
    load_page(page, url)
    return page


def load_page(page, url):
    page.goto(url)
    wait_for_element(page, ".tile")
    wait_until_saved(page)


def wait_for_element(page, selector):
    page.wait_for_selector(selector, state="attached", timeout=TIMEOUT_MS)


def wait_until_saved(page):
    """Wait until no decision is being saved and no screen is being loaded."""
    wait_for_element(page, "body:not([data-saving=true]) #board[aria-busy=false]")


def confirm_screen(page):
    page.keyboard.press("Enter")
    wait_until_saved(page)


def list_paths(page, status=None):
    """Return the paths of the screen's images, or of those with a `status` such as `pending`."""
    selector = f".tile[data-status={status}]" if status else ".tile"
    return page.evaluate(
        f"[...document.querySelectorAll('{selector}')].map(tile => tile.dataset.path)"
    )


def get_focused_path(page):
    return page.evaluate("document.activeElement.dataset.path")


def move_focus(page, path):
    """Go to the image `path` with the arrow keys."""
    paths = list_paths(page)
    distance = paths.index(path) - paths.index(get_focused_path(page))
    for _ in range(abs(distance)):
        page.keyboard.press("ArrowRight" if distance > 0 else "ArrowLeft")
