"use strict";
// Arithmetic on snapshots of loaders.Stats, and the words for their numbers.

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

// minus subtracts two snapshots field by field. That means something for
// counters only: read gauges and the policy from a snapshot itself.
function minus(now, before) {
  if (typeof now === "number") return Math.max(0, now - (before ?? 0));
  if (now === null || typeof now !== "object") return now;
  if (Array.isArray(now)) return now.map((item, i) => minus(item, before?.[i]));
  return Object.fromEntries(Object.entries(now).map(([name, value]) =>
    [name, name === "bounds" ? value : minus(value, before?.[name])]));
}

// between is what happened from one sample to a later one.
function between(from, to) {
  const loaders = new Map([...to.loaders].map(([name, l]) => [name, minus(l, from.loaders.get(name))]));
  return { log: minus(to.log, from.log), loaders };
}

// The places that answer a load, from the nearest to the farthest.
const layers = [
  { tone: "memo", label: "Memo", of: (l) => l.memoHits },
  { tone: "process", label: "Process", of: (l) => l.processHits },
  { tone: "redis", label: "Redis", of: (l) => l.redisHits },
  { tone: "joined", label: "Coalesced", of: (l) => l.scopeCoalesced + l.groupCoalesced },
  { tone: "source", label: "Source", of: (l) => l.sourceKeys },
];
const loads = (l) => sum(layers.map((layer) => layer.of(l)));
const observations = (histogram) => sum(histogram.counts ?? []);

// percentile words the bucket that holds the given share of a histogram of seconds.
function percentile(histogram, share) {
  let left = observations(histogram) * share;
  if (!left) return "–";
  const bound = histogram.bounds.find((_, i) => (left -= histogram.counts[i]) <= 0);
  return bound === undefined ? "> " + duration(histogram.bounds.at(-1) * 1000) : duration(bound * 1000);
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const count = (n) => compact.format(n < 10 ? Math.round(n * 10) / 10 : Math.round(n));
const plural = (n, one, many = one + "s") => `${count(n)} ${n === 1 ? one : many}`;
const percent = (part, whole) => !part ? "0%" : part < whole / 100 ? "<1%" : Math.round(100 * part / Math.max(part, whole)) + "%";

function scaled(n, units) {
  const [size, unit] = units.findLast(([size]) => n >= size) ?? units[0];
  return `${count(n / size)} ${unit}`;
}
const duration = (ms) => !ms ? "0 ms" : scaled(ms, [[0.001, "µs"], [1, "ms"], [1e3, "s"], [6e4, "min"], [36e5, "h"]]);
const bytes = (n) => scaled(n, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);

const errorLabels = {
  source: "Source errors", sourceTimeout: "Source timeouts", redis: "Redis errors", redisTimeout: "Redis timeouts",
  codec: "Codec errors", policy: "Policy errors", queueFull: "Queue full",
};
const redisErrors = ["redis", "redisTimeout"];
