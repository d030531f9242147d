// Keeps a page up to date, and previews a form as it is filled in. The server draws everything.
const PAUSE = 2000; // milliseconds between two looks at a live page
const drawn = new Map(); // what the server last sent for each region, by its id

async function pageFrom(url, options) {
  const response = await fetch(url, options);
  if (response.status === 403) throw new Error("The console has a new token.");
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Replaces the regions that have changed, and keeps what the user had opened, ticked or focused.
function update(page, selector) {
  for (const region of document.querySelectorAll(selector)) {
    const fresh = page.getElementById(region.id);
    if (!fresh || fresh.innerHTML === drawn.get(region.id)) continue;
    drawn.set(region.id, fresh.innerHTML);
    const stops = (root) => [...root.querySelectorAll("a, button, input, summary")];
    const nameOf = (stop) => stop.id || stop.getAttribute("href") || stop.textContent;
    const isOn = (stop) => stop.checked || (stop.tagName === "SUMMARY" && stop.parentNode.open);
    const on = new Set(stops(region).filter(isOn).map(nameOf));
    const focused = region.contains(document.activeElement) && nameOf(document.activeElement);
    region.replaceChildren(...fresh.childNodes);
    for (const stop of stops(region).filter((stop) => on.has(nameOf(stop)))) {
      if (stop.tagName === "SUMMARY") stop.parentNode.open = true;
      else stop.checked = true;
    }
    stops(region).find((stop) => nameOf(stop) === focused)?.focus({ preventScroll: true });
  }
}

async function follow() {
  try {
    if (!document.hidden) {
      const page = await pageFrom(location.href);
      if (page.title !== document.title) return location.reload(); // it has become another page
      update(page, "[data-live]");
      document.getElementById("lost").hidden = true;
      if (!("follows" in page.body.dataset)) return;
    }
  } catch {
    document.getElementById("lost").hidden = false;
  }
  setTimeout(follow, PAUSE);
}

let latest = 0; // the number of the last preview that was asked for
document.addEventListener("input", ({ target: { form } }) => {
  if (!form || !("previews" in form.dataset)) return;
  const number = ++latest;
  setTimeout(async () => {
    if (number !== latest) return;
    const body = new URLSearchParams([...new FormData(form), ["preview", "1"]]);
    const page = await pageFrom(form.getAttribute("action"), { method: "POST", body });
    if (number === latest) update(page, "[data-preview]");
  }, 300);
});

document.addEventListener("submit", ({ target }) => target.setAttribute("aria-busy", "true"));
addEventListener("pageshow", () => {
  for (const form of document.forms) form.removeAttribute("aria-busy");
});

const address = new URL(location.href); // whose token should stay on no screen
address.searchParams.delete("token");
history.replaceState(null, "", address);
for (const region of document.querySelectorAll("[data-live]")) drawn.set(region.id, region.innerHTML);
document.getElementById("refusal")?.focus();
if ("follows" in document.body.dataset) setTimeout(follow, PAUSE);
