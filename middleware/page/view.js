// The elements that show the samples.

const samples = []; // snapshots, oldest first
const steps = []; // what happened between each sample and the next

// el makes an element. Strings become text nodes, so a name is never markup.
function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.flat().filter(Boolean));
  return node;
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const byId = (id) => document.getElementById(id);
const heading = (text) => el("h4", "", text);
const list = (rows, empty) => rows.length
  ? el("dl", "", rows.flatMap(([label, value, tone]) => [el("dt", tone, label), el("dd", "", value)]))
  : el("p", "soft", empty);
const counted = (rows) => rows.filter(([, n]) => n).map(([label, n]) => [label, count(n)]);
const capital = (word) => word[0].toUpperCase() + word.slice(1);

function figure(shapes, left, right) {
  return el("div", "chart", svg("svg", { viewBox: "0 0 100 40", preserveAspectRatio: "none", "aria-hidden": true }, ...shapes),
    el("small", "", el("span", "", left), el("span", "", right)));
}

// chart stacks series of [tone, values] over time.
function chart(series, format, what = "peak") {
  const totals = series[0][1].map((_, i) => sum(series.map(([, values]) => values[i])));
  const peak = Math.max(0, ...totals);
  const points = (values) => values.map((v, i) => `${100 * i / Math.max(1, values.length - 1)},${39.5 - 37 * v / (peak || 1)}`);
  let floor = totals.map(() => 0);
  const shapes = series.map(([tone, values]) => {
    const below = points(floor).reverse();
    floor = floor.map((v, i) => v + values[i]);
    return svg("polygon", { class: tone, points: [...points(floor), ...below].join(" ") });
  });
  if (series.length === 1) shapes.push(svg("polyline", { class: series[0][0], points: points(floor).join(" ") }));
  const seconds = Math.round(sum(steps.map((step) => step.seconds)));
  return figure(shapes, `last ${seconds} s`, `${what} ${format(peak)}`);
}

const gauge = (tone, read, format) => chart([[tone, samples.map((s) => read(s) ?? 0)]], format);
const rates = (read) => steps.map((step) => read(step) / step.seconds);
const perSecond = (n) => count(n) + "/s";
const overLoaders = (read) => (period) => sum([...period.loaders.values()].map(read));

// sizes draws a loader's batch sizes, with the same numbers in a table.
function sizes(name, { bounds, counts }) {
  if (!counts?.length) return null;
  const ranges = counts.map((_, i) => {
    const least = (bounds[i - 1] ?? 0) + 1;
    return i === bounds.length ? `over ${least - 1}` : least === bounds[i] ? `${least}` : `${least} to ${bounds[i]}`;
  });
  const width = 100 / counts.length, peak = Math.max(1, ...counts);
  const bars = counts.map((n, i) => {
    const height = n ? Math.max(1, 38 * n / peak) : 0;
    return svg("rect", { x: i * width, y: 40 - height, width: width - 1, height }, svg("title", {}, `${ranges[i]}: ${n}`));
  });
  const header = (scope, text) => Object.assign(el("th", "", text), { scope });
  return [
    figure(bars, plural(bounds[0], "key"), `over ${count(bounds.at(-1))}`),
    el("details", "", el("summary", "", "As a table", el("span", "unseen", `: batch sizes of ${name}`)),
      el("table", "", el("thead", "", el("tr", "", header("col", "Keys"), header("col", "Batches"))),
        el("tbody", "", counts.map((n, i) => el("tr", "", header("row", ranges[i]), el("td", "", count(n))))))),
  ];
}

function tile(title, value, rows, drawing, tone = "") {
  return el("div", "tile", el("h3", "", title), el("p", "figure " + tone, value), list(rows), drawing);
}

const storeWords = { up: "Up", down: "Down", unknown: "Not yet heard" };

function groupTiles({ process, memory, store, breaker, log, outbox, executor, loaders }) {
  const latest = (read) => rates(overLoaders(read)).at(-1) ?? 0;
  const fetches = [...loaders.values()].map((l) => l.fetches);
  const pending = overLoaders((l) => l.fetches.pending), stuck = fetches.some((f) => f.stuck);
  return [
    tile("Loads", perSecond(latest(loads)),
      [["Keys to sources", perSecond(latest((l) => l.sourceKeys))], ["Batches", perSecond(latest((l) => l.batches))]],
      chart(layers.map((layer) => [layer.tone, rates(overLoaders(layer.of))]), perSecond)),
    tile("Fetches", stuck ? "Stuck" : `${count(pending({ loaders }))} pending`,
      [["Oldest", pending({ loaders }) ? duration(Math.max(...fetches.map((f) => f.oldestAgeMs))) : "–"],
        ["Leaders / followers", `${count(process.activeLeaders)} / ${count(process.activeFollowers)}`]],
      gauge("joined", pending, count), stuck ? "bad" : ""),
    tile("Process layer", bytes(memory.bytes),
      [["Capacity", bytes(memory.maxBytes)], ["Entries", count(memory.entries)]],
      gauge("process", (s) => s.memory.bytes, bytes)),
    breaker === "none" ? tile("Redis", "No store", [], el("p", "soft", "Invalidations reach this process only."), "earlier")
      : tile("Redis", storeWords[store.state],
        [["Invalidations", count(log.invalidations)], ["Being retried", count(log.pendingInvalidations)]],
        chart([["redis", rates(overLoaders((l) => l.redisHits))]], perSecond, "peak hits"), store.state === "down" ? "bad" : ""),
    breaker === "none" ? tile("Invalidation log", "No log", [["Invalidations", count(log.invalidations)]], null, "earlier")
      : tile("Invalidation log, last read", log.ageMs === null ? "Never" : duration(log.ageMs) + " ago",
        [["Applied", count(log.applied)], ["Errors / resets", `${count(log.errors)} / ${count(log.resets)}`]],
        chart([["redis", rates((step) => step.log.reads)]], perSecond, "peak reads")),
    !outbox ? tile("Outbox lag", "No relay", [], el("p", "soft", "None runs in this instance."), "earlier")
      : tile("Outbox lag", duration(outbox.lagMs), [["Pending", count(outbox.pending)], ["Relayed", count(outbox.relayed)]],
        gauge("source", (s) => s.outbox?.lagMs, duration), outbox.failing || outbox.lagMs >= laggingOutboxMs ? "bad" : ""),
    executor && el("div", "tile strip", el("h3", "", "Level executor"), el("p", "", `Ran ${plural(executor.operations, "operation")}. ` +
      `Left ${plural(executor.fallbackOperations, "operation")} and ${plural(executor.fallbackFields, "field")} to gqlgen.`)),
  ].filter(Boolean);
}

function policyWords({ policy: p, uncached }) {
  if (p.disabled) return ["caching off"];
  if (uncached) return [p.memo ? "memo" : "no memo", "runs uncached"];
  const layer = (name, ttl, ramp) => ttl > 0 && `${name} ${duration(ttl)}` + (ramp < 100 ? ` for ${ramp}%` : "");
  const cached = p.processTtlMs > 0 || p.redisTtlMs > 0;
  return [
    p.memo ? "memo" : "no memo", !p.coalesce && "no coalescing",
    layer("process", p.processTtlMs, p.processRamp), layer("Redis", p.redisTtlMs, p.redisRamp),
    cached && `not-found ${duration(p.notFoundTtlMs)}`, p.redisTtlMs > 0 && `read deadline ${duration(p.readTimeoutMs)}`,
    p.staleForMs > 0 && `stale for ${duration(p.staleForMs)}`, p.shadowRamp > 0 && `shadow ${p.shadowRamp}%`,
  ].filter(Boolean);
}

const reasonLabels = {
  level: "Level was complete", idle: "Process was idle", lull: "Keys stopped arriving", shared: "Requests shared it", limit: "Keys kept arriving", full: "Batch was full", window: "Window ended",
  flush: "Flushed", overflow: "Earlier fetches were slow", retry: "Retry", direct: "Called directly",
};

// loaderCard draws a loader's present state, and the counts l of the chosen period.
function loaderCard(now, l) {
  const own = (read) => (period) => period.loaders.has(now.name) ? read(period.loaders.get(now.name)) : 0;
  const meanMs = ({ sourceLatency: h }) => 1000 * h.sum / (observations(h) || 1);
  const spread = (h) => `${percentile(h, 0.5)} / ${percentile(h, 0.99)}`;
  const reasons = Object.entries(l.reasons ?? {}).filter(([, n]) => n).sort(([, a], [, b]) => b - a);
  const panel = (...children) => el("div", "", ...children);
  return el("article", "",
    el("div", "title", el("h3", "", now.name), el("span", "soft", now.sharing + (now.kind === now.name ? "" : `, kind ${now.kind}`)),
      policyWords(now).map((word) => el("span", "chip", word))),
    el("div", "panels",
      panel(heading(plural(loads(l), "load")), chart(layers.map((layer) => [layer.tone, rates(own(layer.of))]), perSecond),
        list(layers.filter((layer) => layer.of(l)).map((layer) => [layer.label, percent(layer.of(l), loads(l)), layer.tone]))),
      panel(heading("Batch sizes"), sizes(now.name, l.batchSize),
        list([["Batches", count(l.batches)], ["Statements", count(l.statements)], ["Mean keys", l.batches ? count(l.sourceKeys / l.batches) : "–"], ["Queued now", count(now.queued)]])),
      panel(heading("Latency, p50 / p99"), chart([["source", steps.map(own(meanMs))]], duration, "peak mean"),
        list([["Source", spread(l.sourceLatency)], ["Wait to leave", spread(l.wait)]])),
      panel(heading("Why batches left"), list(reasons.map(([reason, n]) => [reasonLabels[reason] ?? reason, percent(n, l.batches)]), "None has left"),
        ...(l.reads ? [heading("Where batches were read"), list(counted([["Replica", l.reads.replica],
          ...Object.entries(l.reads.primary).map(([cause, n]) => [`Primary: ${cause.replace("_", " ")}`, n])]), "None has been")] : [])),
      panel(heading("Errors"), list(counted([...Object.entries(errorLabels).map(([cause, label]) => [label, l.errors[cause]]),
        ["Callers gave up", l.fetches.abandoned]]), "None"),
        heading("Shadow validation"), list(counted(Object.entries(l.shadow).map(([outcome, n]) => [capital(outcome), n])), "No jobs"))));
}
