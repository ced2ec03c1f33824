// Polls this page's own address for JSON, and keeps the document in step with it.

const pollMs = 1000;
const patienceMs = 4000;
let lost = null; // { error, since }, while polls fail
let restarted = false; // the samples began again with another process
let announced = null; // the titles that a screen reader has been given

// patch makes a node's children look like the wanted ones, and keeps the nodes that it can.
// Replacing them would lose the focus, an open table and a screen reader's place.
function patch(parent, wanted) {
  wanted.forEach((next, i) => {
    const node = parent.childNodes[i];
    if (!node) return parent.append(next);
    if (node.nodeName !== next.nodeName) return node.replaceWith(next);
    if (node.nodeType === Node.TEXT_NODE) {
      if (node.data !== next.data) node.data = next.data;
      return;
    }
    for (const name of node.getAttributeNames()) if (name !== "open" && !next.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of next.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    patch(node, [...next.childNodes]);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

// announce tells a screen reader the titles that are new. They hold no figure that changes.
function announce(all) {
  const titles = all.filter(([tone]) => tone !== "earlier").map(([, title]) => title);
  const news = titles.filter((title) => announced ? !announced.has(title) : title !== allWell);
  announced = new Set(titles);
  if (news.length) byId("announcements").replaceChildren(el("p", "", news.join(" ")));
}

function setStatus(tone, text) {
  byId("status").className = tone;
  patch(byId("status"), [new Text(text)]);
}

function draw() {
  const now = samples.at(-1);
  let all = now ? findings(samples, restarted) : [];
  if (lost) all = withoutContact(all, lost.error, performance.now() - lost.since);
  // Findings never pause, since a frozen "all is well" would mislead.
  patch(byId("findings"), all.map(([tone, title, text]) => el("li", tone, el("strong", "", title), " " + text)));
  announce(all);
  document.body.classList.toggle("lost", !!lost);
  const paused = !getSelection().isCollapsed;
  if (lost) setStatus("bad", "Not updating");
  else if (paused) setStatus("earlier", "Figures are paused while text is selected");
  else if (now) setStatus("good", "Live");
  if (!now || paused) return;

  const period = byId("period").elements.period.value === "recent" ? between(samples[0], now) : now;
  document.title = `fanin ${now.namespace}`;
  patch(byId("namespace"), [new Text(now.namespace)]);
  patch(byId("group"), groupTiles(now));
  const cards = [...now.loaders].map(([name, l]) => loaderCard(l, period.loaders.get(name)));
  patch(byId("loaders"), cards.length ? cards : [el("p", "soft", "No loader has been declared.")]);
}

// record goes by the server's clock, which a slow network or a sleeping tab cannot skew.
function record(stats) {
  const sample = { ...stats, loaders: new Map(stats.loaders.map((l) => [l.name, l])) };
  const last = samples.at(-1);
  if (last && last.started !== sample.started) {
    samples.length = steps.length = 0;
    restarted = true;
  } else if (last) {
    if (sample.uptimeMs <= last.uptimeMs) return;
    steps.push({ ...between(last, sample), seconds: (sample.uptimeMs - last.uptimeMs) / 1000 });
  }
  samples.push(sample);
  while (steps.length && sample.uptimeMs - samples[0].uptimeMs > recentMs) {
    steps.shift();
    samples.shift();
    restarted = false;
  }
}

async function poll() {
  const asked = performance.now();
  try {
    // fetch refuses an address with a user and password in it, so leave them out.
    const address = location.origin + location.pathname + location.search;
    const response = await fetch(address, { headers: { Accept: "application/json" }, signal: AbortSignal.timeout(patienceMs) });
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    record(await response.json());
    lost = null;
  } catch (error) {
    lost = { error, since: lost?.since ?? asked };
  }
  setTimeout(poll, pollMs);
  draw();
}

byId("period").addEventListener("change", draw);
poll();
