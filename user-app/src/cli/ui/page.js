// Keeps a live page current. The server renders and escapes everything; this only swaps in what changed.

const INTERVAL_MS = 1000;

function showLocalTimes(root) {
  for (const time of root.querySelectorAll("time[data-seconds]")) {
    time.textContent = new Date(time.dataset.seconds * 1000).toLocaleString();
  }
}

// Touches only the nodes that differ, so that scroll positions, selections and focus survive.
function patch(shown, fresh) {
  if (shown.isEqualNode(fresh)) return;
  const sameShape =
    shown.childNodes.length === fresh.childNodes.length && shown.cloneNode().isEqualNode(fresh.cloneNode());
  if (!sameShape) return shown.replaceWith(fresh);
  const freshChildren = [...fresh.childNodes];
  [...shown.childNodes].forEach((child, index) => patch(child, freshChildren[index]));
}

async function refresh() {
  const main = document.querySelector("main");
  if (!main.hasAttribute("data-live")) return;
  const offline = document.getElementById("offline");
  if (!document.hidden) {
    try {
      const page = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
      showLocalTimes(page);
      document.title = page.title;
      patch(main, page.querySelector("main"));
      offline.hidden = true;
    } catch {
      offline.hidden = false;
    }
  }
  setTimeout(refresh, INTERVAL_MS);
}

showLocalTimes(document);
setTimeout(refresh, INTERVAL_MS);
