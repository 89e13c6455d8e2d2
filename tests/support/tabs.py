"""One way to drive Chromium and Firefox, with a real mouse and real keys.

In an expression, `$(selector, name)` finds a visible element, also in the embed's shadow root, and
`$$(selector)` finds all. A name is an element's text or its label.
"""

import asyncio
import json
import time
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.async_api import Error as PlaywrightError

from tests.support.browser import chromium, launch_options
from tests.support.firefox import BidiError

PATIENCE_S = 30
DESKTOP, PHONE = (1000, 800), (390, 780)

_SCOPE = """
    const roots = [document, document.querySelector("body > div")?.shadowRoot];
    const $$ = (selector) => roots.flatMap((root) => [...root?.querySelectorAll(selector) ?? []]);
    const $ = (selector, name) => $$(selector).findLast((each) =>
        each.checkVisibility({visibilityProperty: true})
        && (!name || [each.textContent.trim(), each.ariaLabel].includes(name))) ?? null;
"""
_NO_THIRD_PARTIES = {"profile": {"cookie_controls_mode": 1, "block_third_party_cookies": True}}
_KEYS = {"Enter": "\ue006", "Escape": "\ue00c", "Tab": "\ue004", "Shift": "\ue008"}
_KEYS |= {"ArrowUp": "\ue013", "ArrowDown": "\ue015", "Control": "\ue009"}


def _function(expression):
    return f"async () => {{ {_SCOPE} return ({expression}); }}"


def _finding(selector, name):
    return f"$({json.dumps(selector)}, {json.dumps(name)})"


class Tab:
    """A page, or a frame in one."""

    async def js(self, expression):
        text = await self._evaluate(f"JSON.stringify(await ({expression}) ?? null)")
        return json.loads(text)

    async def until(self, expression, expected=True, *, within_s=PATIENCE_S):
        """Wait for this value or, if it is True, for any true one."""
        deadline = time.monotonic() + within_s
        while True:
            try:
                got = await self.js(f"!!({expression})" if expected is True else expression)
            except (BidiError, PlaywrightError) as error:
                got = error
            if got == expected or time.monotonic() > deadline:
                break
            await asyncio.sleep(0.05)
        assert got == expected, f"{expression} is {got!r}, and not {expected!r}"

    async def has(self, selector, *texts, **options):
        """Wait until the visible elements of this selector have just these texts."""
        shown = f"$$({json.dumps(selector)}).filter((each) => each.checkVisibility())"
        await self.until(f"{shown}.map((each) => each.textContent)", list(texts), **options)

    async def sees(self, selector, name=None):
        await self.until(_finding(selector, name))

    async def lacks(self, selector, name=None):
        await self.until(f"!{_finding(selector, name)}")

    async def click(self, selector, name=None, *, times=1):
        await self.sees(selector, name)
        await self._click(_finding(selector, name), times)

    async def frame(self):
        """The one frame in it, once that shows the chat."""
        await self.sees("iframe")
        return await self._frame()


class ChromiumTab(Tab):
    def __init__(self, page, frame=None):
        self.page, self._in = page, frame or page.main_frame

    async def goto(self, url):
        await self.page.goto(url)

    async def reload(self):
        await self.page.reload()

    async def close(self):
        await self.page.close()

    async def type(self, text):
        await self.page.keyboard.type(text)

    async def press(self, keys):
        await self.page.keyboard.press(keys)

    async def upload(self, *paths):
        await self._in.set_input_files("input[type=file]", paths)

    async def _evaluate(self, expression):
        return await self._in.evaluate(_function(expression))

    async def _click(self, finding, times):
        await self.page.bring_to_front()
        found = await self._in.evaluate_handle(_function(finding))
        await found.as_element().click(click_count=times)

    async def _frame(self):
        return ChromiumTab(
            self.page, await (await self._in.query_selector("iframe")).content_frame()
        )


class FirefoxTab(Tab):
    def __init__(self, session, context, top=None):
        self._session, self._context, self._top = session, context, top or context

    async def goto(self, url):
        await self._send("browsingContext.navigate", url=url, wait="complete")

    async def reload(self):
        await self._send("browsingContext.reload", wait="complete")

    async def close(self):
        await self._send("browsingContext.close")

    async def type(self, text):
        await self._keys([(kind, each) for each in text for kind in ("keyDown", "keyUp")])

    async def press(self, keys):
        held = [_KEYS.get(each, each) for each in keys.split("+")]
        await self._keys([("keyDown", k) for k in held] + [("keyUp", k) for k in reversed(held)])

    async def upload(self, *paths):
        picker = await self._element('$$("input[type=file]")[0]')
        await self._send("input.setFiles", element=picker, files=list(map(str, paths)))

    async def _send(self, method, **params):
        return await self._session.send(method, context=self._context, **params)

    async def _keys(self, strokes):
        actions = [{"type": kind, "value": key} for kind, key in strokes]
        await self._act({"type": "key", "id": "keys", "actions": actions})

    async def _act(self, source):
        await self._send("input.performActions", actions=[source])

    async def _call(self, expression):
        got = await self._session.send(
            "script.callFunction",
            functionDeclaration=_function(expression),
            target={"context": self._context},
            awaitPromise=True,
            serializationOptions={"maxDomDepth": 0},
        )
        if got["type"] == "exception":
            raise BidiError(got["exceptionDetails"]["text"])
        return got["result"]

    async def _evaluate(self, expression):
        return (await self._call(expression))["value"]

    async def _element(self, finding):
        return {"sharedId": (await self._call(finding))["sharedId"]}

    async def _click(self, finding, times):
        await self._session.send("browsingContext.activate", context=self._top)
        await self.js(f"{finding}.scrollIntoView({{block: 'nearest', behavior: 'instant'}})")
        origin = {"type": "element", "element": await self._element(finding)}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        click = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        await self._act({"type": "pointer", "id": "mouse", "actions": [move, *click * times]})

    async def _frame(self):
        window = await self._call('$("iframe").contentWindow')
        return FirefoxTab(self._session, window["value"]["context"], self._top)


class Device:
    """A browser's profile: its tabs share storage, and other devices' do not."""

    async def open(self, url):
        tab = await self._new_tab()
        await tab.goto(url)
        return tab


class ChromiumDevice(Device):
    def __init__(self, context):
        self.context = context

    async def _new_tab(self):
        return ChromiumTab(await self.context.new_page())


class FirefoxDevice(Device):
    def __init__(self, session, user_context):
        self._session, self._user_context = session, user_context

    async def _new_tab(self):
        made = await self._session.send(
            "browsingContext.create", type="tab", userContext=self._user_context
        )
        return FirefoxTab(self._session, made["context"])


@asynccontextmanager
async def chromium_devices():
    """Gives a function that makes a device. A script that throws fails the test."""
    faults = []

    async def new_device(size=DESKTOP, locale="en-US", *, blocking=False, **options):
        options |= {"viewport": dict(zip(("width", "height"), size, strict=True)), "locale": locale}
        if blocking:
            # Only a profile's own settings can deny storage to a frame from another site.
            profile = Path(stack.enter_context(TemporaryDirectory()))
            (profile / "Default").mkdir()
            (profile / "Default/Preferences").write_text(json.dumps(_NO_THIRD_PARTIES))
            launch = browser.browser_type.launch_persistent_context
            context = await launch(profile, **launch_options(), **options)
        else:
            context = await browser.new_context(**options)
        stack.push_async_callback(context.close)
        context.on("weberror", lambda thrown: faults.append(thrown.error.stack))
        context.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
        return ChromiumDevice(context)

    async with chromium() as browser, AsyncExitStack() as stack:
        yield new_device
    assert faults == []


@asynccontextmanager
async def firefox_devices(firefox):
    made = []

    async def new_device(size=DESKTOP, locale="en-US", *, blocking=True):
        """Every one of them denies storage to a frame from another site."""
        made.append((await session.send("browser.createUserContext"))["userContext"])
        viewport, its = dict(zip(("width", "height"), size, strict=True)), made[-1:]
        await session.send("browsingContext.setViewport", viewport=viewport, userContexts=its)
        await session.send("emulation.setLocaleOverride", locale=locale, userContexts=its)
        return FirefoxDevice(session, made[-1])

    async with firefox.session() as session:
        try:
            yield new_device
        finally:
            for each in made:
                await session.send("browser.removeUserContext", userContext=each)
    assert session.thrown == []
