// What is wrong, in plain words. A finding is [tone, title, explanation].

const stuckLeaderMs = 5000;
const laggingOutboxMs = 5000;

// currentFindings are about the state that the group is in now.
function* currentFindings({ process, breaker, log, outbox }) {
  if (process.oldestLeaderAgeMs >= stuckLeaderMs) {
    yield ["bad", "A leader is stuck.", `One load has been running for ${duration(process.oldestLeaderAgeMs)}. ` +
      "Look for a slow statement, a lock or an exhausted pool."];
  }
  if (breaker === "open" || breaker === "half-open") {
    yield ["bad", `The Redis breaker is ${breaker}.`, "Redis kept failing, so loads go to their sources. Caching resumes by itself."];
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

// countedFindings are about what was counted over a period.
function* countedFindings({ log, loaders }) {
  if (log.errors) {
    yield ["warn", "The invalidation log could not be read.", `After ${plural(log.errors, "failed read")}, scopes went without the process layer.`];
  }
  for (const [name, l] of loaders) {
    const single = l.batchSize.bounds?.[0] === 1 ? l.batchSize.counts[0] : 0;
    if (l.unscoped) {
      yield ["warn", `${name} is loaded outside a scope.`, `${plural(l.unscoped, "key")} had no memo or cache. ` +
        "Add middleware.Scope to the route, or call reqscope.Open in the job."];
    } else if (single >= 20 && single >= 0.9 * l.batches) {
      yield ["warn", `${name} sends batches of one.`, `${count(single)} of ${count(l.batches)} held a single key. ` +
        "If one request makes many, that is an N+1: use LoadMany, or load concurrently."];
    }
    const failures = Object.entries(errorLabels).filter(([cause]) => l.errors[cause]);
    if (failures.length) {
      yield ["warn", `${name} has had errors.`, failures.map(([cause, label]) => `${label}: ${count(l.errors[cause])}.`).join(" ")];
    }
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

// findings lists the worst first, and last what has not happened again lately.
function findings(now, recent) {
  const active = [...currentFindings(now), ...countedFindings(recent)].sort(([a], [b]) => (b === "bad") - (a === "bad"));
  const titles = new Set(active.map(([, title]) => title));
  const earlier = [...countedFindings(now)].filter(([, title]) => !titles.has(title));
  if (!active.length) active.push(["good", "Nothing needs attention now.", ""]);
  return [...active, ...earlier.map(([, title, text]) => ["earlier", "Earlier: " + title, text])];
}
