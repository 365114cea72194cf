-- The loop guard. Its counts live in the trace's record, out of any agent's reach.

local STUCK_AFTER = 5  -- refusals of new traces before an alert
local STUCK_ALERT_EVERY = 600

-- The agents from the last visit to `next_agent` round to it again, or else the whole chain.
local function cycle_of(chain, next_agent)
  local start = position(chain, next_agent)
  if not start then
    for index = #chain, 2, -1 do
      start = position({unpack(chain, 1, index - 1)}, chain[index])
      if start then return {unpack(chain, start, index)} end
    end
  end
  return with({unpack(chain, start or 1)}, next_agent)
end

local function cut(trace, place, limit, allowed, next_agent, topic)
  local cycle = cycle_of(place.chain, next_agent)
  trace.cut = string.format(
    'The loop guard cut this trace at its limit of %d for `%s`: %s.',
    allowed, limit, table.concat(cycle, ' -> '))
  traces.save(trace)
  out.event('loop.cut', place, {
    parent = place.id, topic = topic,
    detail = {limit = limit, allowed = allowed, cycle = cycle, message = trace.cut},
  })
  notices.alert(place, trace.cut)
  return trace.cut
end

-- This and `deliver` return why they refuse, or nothing.
function guard.spend_call(trace, place)
  trace.calls = (trace.calls or 0) + 1
  traces.save(trace)
  if trace.calls > batch.settings.calls then
    return trace.cut or cut(trace, place, 'calls', batch.settings.calls)
  end
end

-- A delivery's `path` is the edges that led to it, one after another. No name has white space.
function guard.edge(sender, topic, recipient)
  return '\t' .. sender .. ' ' .. topic .. ' ' .. recipient .. '\n'
end

-- A topic with limits of its own has counts of its own, named in `limits`.
function guard.deliver(trace, place, sender, topic, recipients, limits)
  if trace.cut or #recipients == 0 then return trace.cut end
  if #place.chain >= limits.hops then
    return cut(trace, place, 'hops', limits.hops, recipients[1], topic)
  end
  local feedback = trace[limits.feedback_count]
  for _, recipient in ipairs(place.path and recipients or {}) do
    if string.find(place.path, guard.edge(sender, topic, recipient), 1, true) then
      feedback = (feedback or 0) + 1
      if feedback > limits.feedback then
        return cut(trace, place, 'feedback', limits.feedback, recipient, topic)
      end
    end
  end
  local delivered = (trace[limits.delivery_count] or 0) + #recipients
  if delivered > limits.deliveries then
    return cut(trace, place, 'deliveries', limits.deliveries, recipients[1], topic)
  end
  trace[limits.feedback_count], trace[limits.delivery_count] = feedback, delivered
  traces.save(trace)
end

-- The id of the equal message that went out within the window. Otherwise this one now counts.
function guard.duplicate(r, place)
  if not r.delivery or not r.window or r.window <= 0 then return nil end
  local key = 'sent:' .. redis.sha1hex(place.trace .. r.by .. r.group .. r.digest)
  local earlier = call('SET', key, r.id, 'NX', 'GET', 'PX', math.ceil(r.window * 1000))
  return earlier and earlier ~= r.id and earlier or nil
end

function guard.may_start(agent, rate, place)
  local gate = {name = 'starts:' .. agent, rates = {rate}}
  if gates.take_now(gate) then return true end
  local refusals = call('INCR', 'stuck:' .. agent)
  if refusals == 1 then call('EXPIRE', 'stuck:' .. agent, STUCK_ALERT_EVERY) end
  if refusals == STUCK_AFTER then
    notices.alert(place, agent .. ' stays at its `starts` rate. It may be caught in a loop.')
  end
  return false
end
