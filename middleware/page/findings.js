// What is wrong, in plain words. A finding is [tone, title, explanation]. A title names
// its finding from one poll to the next, so figures belong in the explanation.

const recentMs = 60000;
const laggingOutboxMs = 5000;
const allWell = "Nothing needs attention now.";

// currentFindings are about the state that the group is in now.
function* currentFindings({ store, log, outbox, loaders }) {
  for (const [name, { fetches, uncached }] of loaders) {
    if (fetches.stuck) {
      yield ["bad", `Loads of ${name} are stuck.`, [
        fetches.pending && `${plural(fetches.pending, "fetch", "fetches")} pending, the oldest for ${duration(fetches.oldestAgeMs)}.`,
        fetches.unanswered && `Callers gave up or timed out on ${plural(fetches.unanswered, "fetch", "fetches")}, and the source has answered none since.`,
        "Look for a slow statement, a lock or an exhausted pool.",
      ].filter(Boolean).join(" ")];
    }
    if (uncached) yield ["warn", `${name} runs uncached.`, `Its values could go stale: ${uncached}`];
  }
  if (store.state === "down") {
    yield ["bad", "Redis cannot be reached.", `Calls have failed for ${duration(store.forMs)}, so loads go to their sources. ` +
      "The server's log has the error. Caching resumes by itself."];
  } else if (store.lastOutageMs) {
    const text = `It was down for ${duration(store.lastOutageMs)}, until ${duration(store.forMs)} ago.`;
    yield store.forMs < recentMs ? ["good", "Redis is back.", text] : ["earlier", "Earlier: Redis could not be reached.", text];
  }
  if (log.pendingInvalidations) {
    yield ["bad", "Invalidations have not reached Redis.", `${count(log.pendingInvalidations)} still to retry. Until then, other instances can serve old values.`];
  }
  if (outbox?.failing) {
    yield ["bad", "The outbox relay is failing.", "Writes are not being turned into invalidations. The log has the error."];
  }
  if (outbox?.lagMs >= laggingOutboxMs) {
    yield ["bad", "The outbox is lagging.", `Its oldest write has waited ${duration(outbox.lagMs)} to be invalidated, so caches can be that far behind.`];
  }
}

// The causes for which a batch reads the primary although it could have read a replica.
const replicaFaults = {
  behind: "The replica was behind", unreachable: "The replica could not be reached", promoted: "The server is no standby",
  foreign: "The replica has another cluster, timeline, database, role or search_path", detached: "The replica is not streaming",
  unprivileged: "The role lacks pg_read_all_stats", no_position: "The primary did not give its position",
  slow: "The read was slow on the replica", failed: "The read failed on the replica",
};
// A replica in good health has these now and then, so they count from a tenth of the batches.
const passingFaults = ["behind", "slow", "failed"];

function* replicaFindings(name, { replica, primary }) {
  const causes = Object.keys(replicaFaults).filter((cause) => primary[cause]);
  const missed = sum(causes.map((cause) => primary[cause]));
  if (causes.some((cause) => !passingFaults.includes(cause)) || missed > replica / 9) {
    yield ["warn", `A replica of ${name} is out of use.`, `${count(missed)} of ${plural(missed + replica, "batch", "batches")} read the primary instead. ` +
      causes.map((cause) => `${replicaFaults[cause]}: ${count(primary[cause])}.`).join(" ")];
  }
}

// countedFindings are about what was counted over a period.
function* countedFindings({ loaders }) {
  for (const [name, l] of loaders) {
    if (l.unscoped) {
      yield ["warn", `${name} is loaded outside a scope.`, `${plural(l.unscoped, "key")} had no memo or cache. ` +
        "Add middleware.Scope to the route, or call reqscope.Open in the job."];
    }
    if (l.nPlusOne) {
      yield ["warn", `${name} has an N+1.`, `${plural(l.nPlusOne, "request")} loaded ten or more keys one at a time. Use LoadMany, or load concurrently.`];
    }
    if (l.fetches.abandoned) {
      yield ["warn", gaveUpOn(name), `They left before the source had answered ${plural(l.fetches.abandoned, "fetch", "fetches")}.`];
    }
    const failures = Object.entries(errorLabels).filter(([cause]) => l.errors[cause] && !redisErrors.includes(cause));
    if (failures.length) {
      yield ["warn", `${name} has had errors.`, failures.map(([cause, label]) => `${label}: ${count(l.errors[cause])}.`).join(" ")];
    }
    if (l.reads) yield* replicaFindings(name, l.reads);
    if (l.shadow.mismatch) {
      yield ["bad", `${name} differed from its source.`, `Shadow validation found ${plural(l.shadow.mismatch, "old value")}. Some write is not invalidating.`];
    }
    if (l.stale) {
      yield ["warn", `${name} served stale data.`, `${plural(l.stale, "expired value")} stood in for a failing source.`];
    }
    if (l.oversized) {
      yield ["warn", `${name} has values too large to cache.`, `They were read from the source ${plural(l.oversized, "time")}.`];
    }
  }
}

const gaveUpOn = (name) => `Callers gave up on ${name}.`;

// redisFindings are about a period in which Redis was not down.
function* redisFindings({ log, loaders }) {
  if (log.errors) {
    yield ["warn", "The invalidation log could not be read.", `After ${plural(log.errors, "failed read")}, scopes went without the process layer.`];
  }
  for (const [name, l] of loaders) {
    const failed = sum(redisErrors.map((cause) => l.errors[cause]));
    if (failed) yield ["warn", `${name} has had Redis errors.`, `${plural(failed, "call")} failed or timed out.`];
  }
}

const tones = ["bad", "warn", "good", "earlier"];

// findings lists the worst first, and last what has not happened again lately.
function findings(samples, restarted) {
  const now = samples.at(-1), { store } = now;
  const all = [...currentFindings(now), ...countedFindings(between(samples[0], now))];
  const ever = [...countedFindings(now)];
  // An outage has a finding of its own, which stands for the calls that it failed.
  if (store.state !== "down") {
    const sinceOutage = samples.find((s) => !store.lastOutageMs || s.uptimeMs >= now.uptimeMs - store.forMs && s.store.state !== "down");
    all.push(...redisFindings(between(sinceOutage ?? now, now)));
    if (!store.lastOutageMs) ever.push(...redisFindings(now));
  }
  if (all.every(([tone]) => tone === "good" || tone === "earlier")) all.push(["good", allWell, ""]);
  if (restarted) all.push(["good", "The server has restarted, or another instance answers.", "Counts and charts have begun again."]);
  const titles = new Set(all.map(([, title]) => title));
  all.push(...ever.filter(([, title]) => !titles.has(title)).map(([, title, text]) => ["earlier", "Earlier: " + title, text]));

  const saidAlready = [...now.loaders].filter(([, l]) => l.fetches.stuck).flatMap(([name]) => [gaveUpOn(name), "Earlier: " + gaveUpOn(name)]);
  return all.filter(([, title]) => !saidAlready.includes(title)).sort(([a], [b]) => tones.indexOf(a) - tones.indexOf(b));
}

// withoutContact puts the loss first, and keeps of the last findings only the warnings.
function withoutContact(last, error, forMs) {
  const cause = { TimeoutError: "no answer in time", SyntaxError: "the answer is not JSON" }[error.name] ?? error.message;
  return [
    ["bad", "Lost contact with the server.", `Polls have failed for ${duration(Math.max(1000, forMs))} (${cause}). The figures below are old. Still trying.`],
    ...last.filter(([tone]) => tone === "bad" || tone === "warn").map(([, title, text]) => ["earlier", "When last heard: " + title, text]),
  ];
}
