// Adds a button that opens the chat in a frame. Nothing more is loaded until a visitor has used it.
(() => {
  const { position, colours, labels } = JSON.parse("SETTINGS");
  const { src, dataset } = /** @type {HTMLScriptElement} */ (document.currentScript);
  const page = new URL(src.replace(/\/embed\.js([?#].*)?$/, ""));
  const prefix = `threadbridge:${page}|`;
  const asked = dataset.language || document.documentElement.lang;
  const main = (tag) => tag.toLowerCase().split(/[-_]/)[0];
  const spoken = Object.keys(labels);
  const lang =
    [asked, ...navigator.languages]
      .map((tag) => (labels[tag] ? tag : spoken.find((each) => main(each) === main(tag))))
      .find(Boolean) ?? spoken[0];
  const words = { ...labels[lang], ...(dataset.label && { chat: dataset.label }) };
  const PHONE = "(max-width: 520px), (max-height: 480px)";
  const WEEK_MS = 7 * 864e5;

  // A constructed sheet in a shadow root needs no leave from the site's style policy.
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(`
    :host { all: initial !important }
    * { box-sizing: border-box; font: 16px/1.4 system-ui, sans-serif }
    [hidden] { display: none !important }
    button { display: flex; gap: 8px; align-items: center; justify-content: center; border: 0;
      padding: 11px 20px; border-radius: 30px; background: ${colours.accent};
      color: ${colours["on-accent"]}; font-weight: 600; cursor: pointer }
    :focus-visible { outline: 2px solid #fff; box-shadow: 0 0 0 4px #000 !important }
    svg { width: 26px; fill: none; stroke: currentColor; stroke-width: 2; stroke-linecap: round;
      stroke-linejoin: round }
    #launcher, dialog { position: fixed; z-index: 2147483000; inset: auto; ${position}: 20px;
      bottom: 20px; box-shadow: 0 8px 32px #0003, 0 0 0 1px #8882 }
    #launcher { height: 58px; padding: 0 ${dataset.label ? 22 : 16}px }
    b { position: absolute; top: -4px; right: -4px; min-width: 24px; padding: 2px 6px;
      border-radius: 12px; background: #d32030; color: #fff; font-size: 13px; font-weight: 700;
      line-height: 20px }
    p:not([id]) { position: fixed; clip-path: inset(50%); width: 1px; overflow: hidden }
    dialog { bottom: 92px; width: 400px; height: min(700px, 100dvh - 112px); max-width: none;
      max-height: none; margin: 0; padding: 0; overflow: hidden; border: 0; border-radius: 20px;
      color-scheme: light dark; background: Canvas; color: CanvasText }
    iframe, div { display: grid; width: 100%; height: 100%; border: 0; place-content: center;
      justify-items: center; text-align: center }
    #close { position: absolute; top: 10px; right: 10px; padding: 9px; background: none;
      color: inherit }
    @media ${PHONE} { dialog { inset: 0; width: 100%; height: 100dvh; border-radius: 0 } }
    @media (prefers-reduced-motion: no-preference) { dialog, b { animation: in .18s ease-out } }
    @keyframes in { from { opacity: 0; translate: 0 10px } }
    @media print { * { display: none !important } }
  `);

  /** @returns {any} */
  const make = (tag, properties, ...children) => {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  };
  const icon = (d) => {
    const [svg, path] = ["svg", "path"].map((tag) =>
      document.createElementNS("http://www.w3.org/2000/svg", tag),
    );
    svg.setAttribute("viewBox", "0 0 24 24");
    path.setAttribute("d", d);
    svg.append(path);
    return svg;
  };
  const icons = [
    icon("M7 4h10a4 4 0 0 1 4 4v5a4 4 0 0 1-4 4h-5l-5 4v-4a4 4 0 0 1-4-4V8a4 4 0 0 1 4-4z"),
    icon("M6 9l6 6 6-6"),
  ];
  const badge = make("b", { hidden: true });
  const launcher = make(
    "button",
    { id: "launcher", lang, ariaLabel: words.chat, ariaExpanded: "false" },
    icons[0],
    dataset.label ?? "",
    badge,
  );
  const news = make("p", { role: "status", lang });
  // Until the chat has started, these are outside the frame, which may hold only an error page.
  const status = make("p", { id: "status", role: "status" });
  const retry = make("button", { onclick: load }, words.retry);
  const closer = { id: "close", ariaLabel: words.close_chat, onclick: () => show(false) };
  const cover = make(
    "div",
    {},
    make("button", closer, icon("M6 6l12 12M18 6L6 18")),
    status,
    retry,
  );
  const panel = make("dialog", { lang, ariaLabel: words.chat }, cover);
  const host = make("div", {});
  const root = host.attachShadow({ mode: "open" });
  root.adoptedStyleSheets = [sheet];
  root.append(launcher, panel, news);

  let { token } = dataset;
  // `resumed`: it was open on the last page, so the focus is this page's to keep.
  let given, resumed;
  let [frame, ready, timer, unread] = [/** @type {any} */ (null), false, 0, 0];
  const tell = (type, detail) =>
    frame?.contentWindow?.postMessage({ threadbridge: type, ...detail }, page.origin);
  const emit = (type, detail) => dispatchEvent(new CustomEvent(`threadbridge:${type}`, { detail }));

  // The site's storage holds three marks. If the frame is denied its own, it holds the chat's too.
  /** @returns {Record<string, string>} */
  function kept(area = "localStorage", start = prefix) {
    try {
      const own = Object.entries(window[area]).filter(([key]) => key.startsWith(start));
      return Object.fromEntries(own.map(([key, value]) => [key.slice(start.length), value]));
    } catch {
      return {};
    }
  }
  function keep(name, value, area = "localStorage") {
    try {
      window[area][value ? "setItem" : "removeItem"](prefix + name, value);
    } catch {}
  }
  const lent = `${prefix}:`;
  let channel;
  let led;
  try {
    channel = new BroadcastChannel(prefix);
    channel.onmessage = ({ data }) => tell("tabs", { data });
  } catch {}
  let leaving = Boolean(kept().leaving);

  const focus = (node) => panel.open && !resumed && node.focus();
  function setReady(now, failed = false) {
    clearTimeout(timer);
    [ready, cover.hidden, frame.hidden, retry.hidden] = [now, now, !now, !failed];
    status.textContent = failed ? words.not_loaded : words.loading;
    if (failed) focus(retry);
  }
  function failAfter(ms) {
    clearTimeout(timer);
    timer = setTimeout(() => setReady(false, true), ms);
  }
  function load() {
    const url = `${page}${asked ? `?lang=${encodeURIComponent(asked)}` : ""}#embedded`;
    frame?.remove();
    frame = make("iframe", { src: url, title: words.chat, allow: "clipboard-write" });
    // An error page loads like any other, but does not answer.
    frame.onload = () => ready || failAfter(1500);
    panel.append(frame);
    setReady(false);
    focus(cover.firstChild);
    // Firefox does not say when it shows one. A slow chat still appears once it has started.
    failAfter(8000);
  }
  function enter() {
    focus(frame);
    tell("show", { open: panel.open, resumed });
  }
  function show(open, again = false) {
    if (open === panel.open) return;
    resumed = again;
    keep("open", open && "1", "sessionStorage");
    if (!host.isConnected) document.documentElement.append(host);
    if (again) panel.open = true;
    else if (open) panel[matchMedia(PHONE).matches ? "showModal" : "show"]();
    else panel.close();
    launcher.firstChild.replaceWith(icons[Number(open)]);
    launcher.ariaExpanded = String(open);
    if (ready) enter();
    else if (open && (!frame || !retry.hidden)) load();
    if (!open) launcher.focus();
    emit(open ? "open" : "close");
  }
  function signOut() {
    // The page may go before the frame has heard. The mark then tells the next one.
    [token, leaving] = [undefined, true];
    for (const area of ["localStorage", "sessionStorage"]) {
      for (const name in kept(area)) keep(name, null, area);
    }
    keep("leaving", "1");
    if (frame) tell("signOut");
    else if (host.isConnected) load();
  }

  const heard = {
    loaded() {
      const [localStorage, sessionStorage] = [kept(undefined, lent), kept("sessionStorage", lent)];
      given = token;
      tell("start", { token, signOut: leaving, localStorage, sessionStorage });
    },
    ready() {
      setReady(true);
      // Either may have been called while the frame was starting.
      if (leaving) tell("signOut");
      if (leaving || token !== given) tell("identify", { token });
      enter();
    },
    unread({ count, newest }) {
      if (newest && !leaving) keep("active", Math.round(newest * 1000));
      if (count === unread) return;
      unread = count;
      [badge.hidden, badge.textContent] = [!count, count > 9 ? "9+" : count];
      news.textContent = count ? words.unread.replace("{count}", count) : "";
      launcher.ariaLabel = [words.chat, news.textContent].filter(Boolean).join(". ");
      emit("unread", { count });
    },
    signedOut() {
      // Unless it was this page that asked, another tab has signed out.
      if (!leaving) token = undefined;
      leaving = false;
      keep("leaving", null);
      keep("open", null, "sessionStorage");
      heard.left();
    },
    left: () => keep("active", null),
    close: () => show(false),
    expired: ({ reason }) => emit("expired", { reason }),
    store: ({ name, value, area }) => keep(`:${name}`, value, area),
    tabs({ data }) {
      channel?.postMessage(data);
      if (data.term) led = { who: data.who, term: data.term, name: "gone" };
    },
  };
  // The frame's own last word would come too late to be passed on.
  addEventListener("pagehide", () => led && channel?.postMessage(led));
  addEventListener("message", ({ source, origin, data }) => {
    if (source === frame?.contentWindow && origin === page.origin)
      heard[data?.threadbridge]?.(data);
  });
  addEventListener("storage", ({ key, newValue: value }) => {
    if (key?.startsWith(lent)) tell("stored", { name: key.slice(lent.length), value });
    if (key === `${prefix}leaving` && value) token = undefined;
    if (key === `${prefix}active` && value && !frame) load();
  });
  launcher.onclick = () => show(!panel.open);
  panel.oncancel = panel.onkeydown = (event) => {
    if (event.key && event.key !== "Escape") return;
    event.preventDefault();
    show(false);
  };

  function start() {
    if (!host.isConnected) document.body.append(host);
    // On a phone it would cover the page that the visitor has just asked for.
    if (kept("sessionStorage").open && !matchMedia(PHONE).matches) show(true, true);
    // Someone with a conversation may get a reply, which only the frame can hear.
    if (!frame && (leaving || Date.now() - Number(kept().active) < WEEK_MS)) load();
    emit("ready");
  }
  function identify(jwt) {
    token = jwt;
    if (ready) tell("identify", { token });
  }
  Object.assign(window, {
    Threadbridge: { open: () => show(true), close: () => show(false), identify, signOut },
  });
  if (document.body) start();
  else addEventListener("DOMContentLoaded", start);
})();
