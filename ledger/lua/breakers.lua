-- One breaker per tool. It stops first attempts; an action that has begun may finish its retries.

function breakers.refusal(action, limits)
  local breaker = store.get('breaker:' .. action.target)
  if breaker and (breaker.open_until or 0) > now and breaker.failures >= limits.failures then
    return string.format('%s has failed %d times in a row, and is not tried for another %d s.',
      action.target, breaker.failures, math.ceil(breaker.open_until - now))
  end
end

-- The first action after the pause is the probe, and the pause begins again for all others.
function breakers.let_through(action, limits)
  local breaker = store.get('breaker:' .. action.target)
  if breaker and breaker.open_until and breaker.failures >= limits.failures then
    breaker.open_until, action.probe = now + limits.pause, true
    store.put('breaker:' .. action.target, breaker)
  end
end

function breakers.record(action, healthy, limits)
  local key = 'breaker:' .. action.target
  local breaker = store.get(key)
  if healthy then
    if breaker then store.drop(key) end
    if breaker and breaker.open_until then out.event('breaker.closed', {}, {tool = action.target}) end
    return
  end
  breaker = store.put(key, breaker or {failures = 0})
  breaker.failures = breaker.failures + 1
  if breaker.failures >= limits.failures then
    if not breaker.open_until then out.event('breaker.opened', {}, {tool = action.target}) end
    breaker.open_until = now + limits.pause
  end
end
