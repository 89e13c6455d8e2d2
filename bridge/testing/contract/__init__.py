"""The promises that every channel keeps, checked through a real gateway.

    @pytest.mark.parametrize("check", contract.checks(PagerCase))
    async def test_contract(check):
        async with FakePager() as provider:
            await contract.run(check, PagerCase(provider))

It needs no particular test runner: a broken promise is an AssertionError.
"""

from bridge.testing.contract import cards as cards
from bridge.testing.contract import context as context
from bridge.testing.contract.case import Case, Check, WebhookCase, run
from bridge.testing.contract.promises import checks

__all__ = ["Case", "Check", "WebhookCase", "checks", "run"]
