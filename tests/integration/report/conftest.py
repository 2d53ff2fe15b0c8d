import pytest

from tests.reports import build_contents


@pytest.fixture
def contents(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return build_contents()


@pytest.fixture
def context(browser):
    """A browser profile. A script error, CSP violation or network request fails the test."""
    errors = []

    def check_request(request):
        if request.url.startswith("http"):
            errors.append(request.url)

    def check_console_message(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    with browser.new_context(offline=True) as context:
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", check_request)
        context.on("console", check_console_message)
        yield context
    assert not errors
