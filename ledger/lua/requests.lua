-- What every admission shares: repeats, the delivery that it names, refusals and budgets.

local REFUSAL_MEMORY = 600
local MAX_WAITERS = 1000

local function refusal_key(r)
  return 'refused:' .. r.by .. ' ' .. r.request
end

-- Remembered, so that a second copy cannot run after the sender has been told no.
function requests.refuse(r, place, code, message)
  out.event('refused', place, {
    parent = place.id, tool = r.tool, channel = r.channel, topic = r.topic, body = r.body,
    detail = {code = code, message = message, by = r.by},
  })
  store.put(refusal_key(r), {trace = place.trace, code = code, message = message})
  store.expire(refusal_key(r), REFUSAL_MEMORY)
  store.put('refused:' .. r.by, {})  -- without this, none of its requests need be looked up
  store.expire('refused:' .. r.by, REFUSAL_MEMORY + 1)
  out.failure(r, place.trace, code, message)
  out.refuses = true
end

function requests.was_refused(r)
  local refused = store.get('refused:' .. r.by) and store.get(refusal_key(r))
  if refused then out.failure(r, refused.trace, refused.code, refused.message) end
  return refused ~= nil
end

local function root_place(r)
  return {trace = new_id(), user = r.by, chain = r.is_agent and {r.by} or {}}
end

-- The open delivery that the request names, or the root of a new trace. Refuses otherwise.
function requests.place(r)
  if not r.delivery then return root_place(r) end
  local delivery = deliveries.get(r.delivery)
  if not delivery or delivery.agent ~= r.by or delivery.dead then
    requests.refuse(r, root_place(r), 'denied',
      'That delivery is closed, or was not made to ' .. r.by .. '.')
  elseif delivery.aborted then
    requests.refuse(r, delivery, delivery.aborted, traces.why_stopped[delivery.aborted])
  else
    return delivery
  end
end

function requests.wait(record, r)
  if not r.address then return end
  if r.announce then
    out.result(r, {trace = record.trace, action = record.kind and record.id, waiting = 'its outcome'})
  end
  record.waiters = record.waiters or {}
  for _, waiter in ipairs(record.waiters) do
    if waiter.request == r.request and waiter.by == r.by then return end
  end
  if #record.waiters >= MAX_WAITERS then table.remove(record.waiters, 1) end  -- it will ask again
  push(record.waiters, {by = r.by, address = r.address, request = r.request, mode = r.mode})
end

local function join(r, place, key, record, kind)
  if record.digest ~= r.digest then
    return requests.refuse(r, place, 'conflict',
      'This key was used with other arguments. Repeat them exactly, or use a new key.')
  end
  if r.delivery then
    replay.match(place, r)
    if record.trace ~= place.trace then traces.share(traces.get(place.trace), key, record) end
  end
  kind.join(record, r, place)
end

-- `kind` has `join`, `create` and optionally `may_try_again` and `duplicate`.
-- Returns 'stale' or 'unmatched' if the gateway should come back with the request.
function requests.admit(r, key, kind)
  if r.version < version then return 'stale' end
  if requests.was_refused(r) then return end
  local record = store.get(key)
  if record and record.request == r.request and record.digest == r.digest then
    return kind.join(record, r)
  end
  local place = requests.place(r)
  if not place then return end

  -- What has run is reported even if it would be refused today, but only to the same user.
  if record and (not r.refusal or (record.user == place.user and record.digest == r.digest))
    and not (kind.may_try_again and kind.may_try_again(record, place))
  then
    return join(r, place, key, record, kind)
  end

  if r.delivery and not r.refusal and not r.repeatable and replay.has_unmatched(place, r) then
    if not r.last_try then return 'unmatched' end
    return requests.refuse(r, place, 'conflict',
      'An earlier run of this handler used ' .. r.group .. ' with other arguments, and that may '
      .. 'have had its effect. Record what can differ between runs with `ctx.step`.')
  end

  local trace = r.delivery and traces.get(place.trace)
  local cut = trace and (kind == actions or r.refusal) and guard.spend_call(trace, place)
  if r.refusal then return requests.refuse(r, place, r.refusal.code, r.refusal.message) end
  cut = cut or trace and trace.cut
  if cut then return requests.refuse(r, place, 'suppressed', cut) end
  if r.starts and not guard.may_start(r.by, r.starts, place) then
    return requests.refuse(r, place, 'unavailable',
      r.by .. ' has used up its `starts` rate. Try again later.')
  end

  trace = trace or traces.begin(place, key, r.deadline)
  traces.hold(trace)
  if not r.delivery then files.adopt(trace, r) end
  local code, message = kind.create(r, place, trace)
  if code then
    requests.refuse(r, place, code, message)
  elseif r.delivery then
    replay.match(place, r)
  end
  traces.let_go(trace)
end

-- For what could not even be read, or is refused outside an admission.
function ops.refuse(r)
  local place = requests.place(r)
  if place then requests.refuse(r, place, r.refusal.code, r.refusal.message) end
end
