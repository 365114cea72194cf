// The pages work without this. It shows times in the reader's zone, and keeps live parts fresh.
"use strict";

const REFRESH_MS = 3000;
const FIELDS = {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit",
  hourCycle: "h23",
};
const thisYear = new Intl.DateTimeFormat(undefined, FIELDS);
const otherYear = new Intl.DateTimeFormat(undefined, {...FIELDS, year: "numeric"});

function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    const clock = date.getFullYear() === new Date().getFullYear() ? thisYear : otherYear;
    time.textContent = clock.format(date);
    time.title = time.dateTime;
  }
}

// Whatever the reader has opened, scrolled or focused stays so.
function swap(old, fresh) {
  const twin = (element) => element?.id && fresh.querySelector(`#${CSS.escape(element.id)}`);
  for (const details of old.querySelectorAll("details[id]")) {
    if (twin(details)) twin(details).open = details.open;
  }
  const scrolled = [...old.querySelectorAll(".scrolls")].map((box) => [twin(box), box.scrollLeft]);
  const focused = old.contains(document.activeElement) && twin(document.activeElement.closest("[id]"));
  localize(fresh);
  old.replaceWith(fresh);
  for (const [box, left] of scrolled) if (box) box.scrollLeft = left;
  if (focused) (focused.querySelector("summary, button, a") ?? focused).focus({preventScroll: true});
}

async function refresh(seen) {
  const live = document.querySelector("#live[data-live]");
  if (!live) return;
  if (!document.hidden && getSelection().isCollapsed) {
    try {
      const response = await fetch(location.href, {headers: {"X-Live": "1"}});
      if (response.redirected) return location.reload();  // the session has ended
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const fresh = page.querySelector("#live");
      if (fresh.outerHTML !== seen) {
        seen = fresh.outerHTML;
        swap(live, fresh);
      }
      document.body.classList.remove("stale");
    } catch {
      document.body.classList.add("stale");
    }
  }
  setTimeout(refresh, REFRESH_MS, seen);
}

setTimeout(refresh, REFRESH_MS, document.querySelector("#live")?.outerHTML);
localize(document);
document.querySelector("nav [aria-current]")?.scrollIntoView({inline: "center", block: "nearest"});
document.querySelector(".focus")?.scrollIntoView({block: "nearest"});
