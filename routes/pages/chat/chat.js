// The page's start: who is chatting, and what the site around it asks for.

import { focusBox } from "./composer.js";
import { showMenu } from "./menu.js";
import { ui } from "./page.js";
import { identify, signOut } from "./session.js";
import { embedded, onSite, opening, tellSite } from "./site.js";
import { ofTab } from "./storage.js";
import { setOpen } from "./unread.js";
import { dropOthersBelongings } from "./visitor.js";

const IDENTITY = "identity";

/** A token in a tab's address is taken out of it at once, and kept until the tab closes. */
function linkedIdentity() {
  const given = new URLSearchParams(location.hash.slice(1)).get("token");
  // A frame is given it with each page. One that kept it would outlast the site's own sign-out.
  if (parent !== window) return given;
  if (given !== null) {
    ofTab.set(IDENTITY, given);
    history.replaceState(null, "", location.pathname + location.search);
  }
  return ofTab.get(IDENTITY);
}

function show({ open, resumed }) {
  setOpen(open);
  if (!open || resumed) return;
  // Not sooner, since a site may name its visitor a moment after the page has loaded.
  dropOthersBelongings();
  if (embedded || parent === window || document.hasFocus()) focusBox();
}

if (opening.signOut) signOut({ everywhere: false });
identify(embedded ? opening.token : linkedIdentity());
addEventListener("hashchange", () => embedded || identify(linkedIdentity()));
onSite("identify", ({ token }) => identify(token));
onSite("signOut", () => signOut());
onSite("show", show);

ui.close.hidden = !embedded;
ui.close.onclick = () => tellSite("close");
addEventListener("keydown", (event) => {
  if (event.key === "Tab") document.body.classList.add("tabbing");
  if (event.key !== "Escape" || event.isComposing || document.querySelector("dialog")) return;
  if (ui.menu.hidden) tellSite("close");
  showMenu(false);
});
if (embedded) tellSite("ready");
else show(opening);
