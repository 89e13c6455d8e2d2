// Adds a button that opens the chat in a frame. Nothing more is loaded until it is pressed.
(() => {
  const script = /** @type {HTMLScriptElement} */ (document.currentScript);
  const page = new URL(script.src.replace(/\/embed\.js([?#].*)?$/, "#embedded"));
  const label = script.dataset.label ?? "Chat";

  // A constructed sheet in a shadow root needs no leave from the site's style policy.
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(`
    button, iframe { position: fixed; z-index: 2147483000; right: 20px; bottom: 20px; border: 0;
      box-shadow: 0 6px 28px #0004; }
    button { padding: 14px 24px; border-radius: 28px; background: #3558d4; color: #fff;
      font: 600 16px/20px system-ui, sans-serif; cursor: pointer; }
    button:focus-visible { outline: 2px solid #3558d4; outline-offset: 3px; }
    iframe { width: 400px; height: min(640px, 100dvh - 40px); border-radius: 16px;
      background: Canvas; color-scheme: light dark; }
    @media (max-width: 520px) { iframe { inset: 0; width: 100%; height: 100dvh; border-radius: 0; } }
  `);
  const host = document.createElement("div");
  const root = host.attachShadow({ mode: "open" });
  root.adoptedStyleSheets = [sheet];
  const button = Object.assign(document.createElement("button"), { textContent: label });
  const frame = Object.assign(document.createElement("iframe"), { title: label, hidden: true });
  root.append(button, frame);

  function show(open) {
    if (open && !frame.src) {
      frame.src = page.href;
      frame.onload = () => frame.contentWindow?.focus();
    }
    [frame.hidden, button.hidden] = [!open, open];
    (open ? frame.contentWindow : button)?.focus();
  }

  button.onclick = () => show(true);
  addEventListener("message", ({ source, data }) => {
    if (source === frame.contentWindow && data === "threadbridge:close") show(false);
  });
  if (document.body) document.body.append(host);
  else addEventListener("DOMContentLoaded", () => document.body.append(host));
})();
