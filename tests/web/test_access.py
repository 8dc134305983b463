import httpx
import pytest
from starlette.responses import PlainTextResponse

from evalnest import UsageError
from evalnest.web.access import Guard

HOME = "http://127.0.0.1:8000"
BEARER = {"authorization": "Bearer secret"}


def client(guard):
    return httpx.AsyncClient(transport=httpx.ASGITransport(guard), base_url=HOME)


def guarded(token="secret", **options):
    return Guard(PlainTextResponse("private"), token, **options)


async def test_the_token_of_an_address_then_lives_in_a_cookie():
    browser = client(guarded(browser=True))
    for address in ("/", "/?token=", "/?token=wrong", "/?token=sécret"):
        assert (await browser.get(address)).status_code == 401
    first = await browser.get("/?token=secret")
    assert "HttpOnly" in first.headers["set-cookie"]
    assert "default-src 'none'" in first.headers["content-security-policy"]
    assert (await browser.get("/other")).text == "private"


async def test_a_single_use_token_works_once():
    token = (guard := guarded(browser=True)).single_use_token()
    assert [(await client(guard).get(f"/?token={token}")).status_code for _ in range(2)] == [200, 401]


async def test_an_app_that_is_not_for_browsers_takes_only_a_bearer_token():
    sender = client(guarded())
    assert (
        await sender.post("/?token=secret", headers={"cookie": "evalnest-8000=secret"})
    ).status_code == 401
    assert (await sender.post("/", headers=BEARER)).status_code == 200


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("host", "localhost:9", 200),
        ("host", "[::1]:8000", 200),
        ("host", "other.test:8000", 403),
        ("host", "localhost.other.test", 403),
        ("host", "other.test@localhost", 403),
        ("host", "[", 403),
        ("origin", HOME, 200),
        ("origin", "http://127.0.0.1:8001", 403),
        ("origin", "null", 403),
    ],
)
@pytest.mark.parametrize("token", ["secret", None])
async def test_foreign_hosts_and_origins_are_refused(token, header, value, status):
    assert (await client(guarded(token)).post("/", headers=BEARER | {header: value})).status_code == status


@pytest.mark.parametrize("token", [None, "", "two words"])
def test_any_host_name_needs_a_real_token(token):
    with pytest.raises(UsageError, match="token"):
        guarded(token, hosts=None)
