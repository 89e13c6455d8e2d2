"""The console's screens, in Chromium: from a move until the last answer has been drawn."""

from contextlib import asynccontextmanager

from benchmarks.deployment import KEY
from tests.support.browser import chromium

# A call that waits for news is no part of loading a screen.
_WATCH = f"""
    sessionStorage.setItem("threadbridge.key", "{KEY}");
    const [plainFetch, frame] = [fetch, () => new Promise(requestAnimationFrame)];
    let [open, last] = [0, 0];
    window.fetch = async (url, options) => {{
        if (/[?&]wait_seconds=/.test(url)) return plainFetch(url, options);
        open++;
        const response = await plainFetch(url, options).finally(() => open--);
        frame().then(frame).then(() => last = performance.now());
        last = performance.now();
        return response;
    }};
    window.visit = async (place) => {{
        const began = last = performance.now();
        location.hash = place;
        while (open || performance.now() - last < 120) await frame();
        const trouble = document.querySelector("main .notice.bad[role=alert]");
        if (trouble) throw new Error(`${{place}}: ${{trouble.textContent}}`);
        return last - began;
    }};
"""


@asynccontextmanager
async def console(url):
    """Gives every screen in its menu, and a function that times a move to a place."""
    async with chromium() as browser:
        page = await browser.new_page()
        await page.add_init_script(_WATCH)
        await page.goto(f"{url}/console#keys")
        await page.wait_for_selector("main.keys")
        links = await page.eval_on_selector_all("nav a", "(all) => all.map((each) => each.hash)")

        async def move_ms(place):
            await page.evaluate("visit", "#audit" if place == "#keys" else "#keys")
            return await page.evaluate("visit", place)

        yield links, move_ms
