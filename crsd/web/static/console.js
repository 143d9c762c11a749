// Keeps a page up to date by fetching it again, and changing only what differs. Every page also works without this.

const EVERY_MS = 2000;
const WHILE_LOADING_MS = 300;
const GIVE_UP_MS = 10000;

const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const zoneWasKnown = document.cookie.includes(`crsd-zone=${zone}`);
document.cookie = `crsd-zone=${zone}; path=/; max-age=31536000; samesite=lax`;

const byId = (id) => document.getElementById(id);
let shownAt = Date.now();
let timer;

// What the person has opened, typed or ticked is theirs: a field is never replaced, and a value that they have
// changed no longer follows its attribute.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

// A child with an id is matched by that, and any other by its kind and its turn.
function morphChildren(old, fresh) {
  const keyOf = (node) => node.id || `${node.nodeName} ${node.name ?? ""}`;
  const spare = new Map();
  for (const node of old.childNodes) {
    if (!spare.has(keyOf(node))) spare.set(keyOf(node), []);
    spare.get(keyOf(node)).push(node);
  }
  const pairs = [...fresh.childNodes].map((node) => [spare.get(keyOf(node))?.shift(), node]);
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  let next = old.firstChild;
  for (const [match, node] of pairs) {
    if (match) morph(match, node);
    if (match === next) next = next.nextSibling;
    else old.insertBefore(match ?? node, next);
  }
}

function tell(trouble) {
  for (const id of ["server-gone", "login-expired"]) byId(id).hidden = id !== trouble;
  document.body.classList.toggle("cut-off", Boolean(trouble));
  for (const time of document.querySelectorAll("[data-shown-at]")) {
    time.textContent = new Date(shownAt).toLocaleTimeString([], { hourCycle: "h23" });
  }
}

async function refresh() {
  try {
    const reply = await fetch(location.href, {
      headers: { "crsd-repeat": "1" },
      signal: AbortSignal.timeout(GIVE_UP_MS),
    });
    if (reply.redirected) return tell("login-expired");
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (!page.getElementById("live")) return tell("server-gone");
    // What an order will do must not change under the hand that confirms it.
    const isHeld = "held" in byId("live").dataset;
    for (const id of isHeld ? ["alerts"] : ["alerts", "state", "live", "foot"]) morph(byId(id), page.getElementById(id));
    shownAt = Date.now();
    tell("");
  } catch {
    tell("server-gone");
  }
}

function schedule(delay = "pending" in byId("live").dataset ? WHILE_LOADING_MS : EVERY_MS) {
  clearTimeout(timer);
  timer = setTimeout(async () => {
    if (document.hidden) return;
    await refresh();
    schedule();
  }, delay);
}

if (byId("live")) {
  byId("log-in-again").search = new URLSearchParams({ next: location.pathname + location.search });
  schedule(zoneWasKnown ? undefined : 0);
  document.addEventListener("visibilitychange", () => schedule(0));
  window.addEventListener("pageshow", (event) => {
    for (const form of document.forms) delete form.dataset.sent;
    if (event.persisted) schedule(0);
  });
}

document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if ("sent" in event.target.dataset) event.preventDefault();
  event.target.dataset.sent = "";
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.closest("input, textarea, select") || !byId("find")) return;
  event.preventDefault();
  byId("find").focus();
});
