-- A delivery is one message in one agent's hands. Its record is the chain, and goes when it closes.

local MAX_CRASHES = 10
local UNPARK_AT_ONCE = 100
local OFFER_MILLISECONDS = 1000

local declared, offers
each_batch(function() declared, offers = {}, {} end)

function deliveries.get(id)
  return store.get('delivery:' .. id)
end

function deliveries.is_declared(agent)
  if declared[agent] == nil then declared[agent] = call('SISMEMBER', 'agents', agent) == 1 end
  return declared[agent]
end

function deliveries.has_room(agent, limit)
  return sets.size('inbox:' .. agent) < limit
end

-- Writes the deliveries, which share one message, to their inboxes. A pause holds them back.
local function dispatch(list, body)
  local copies = {}
  for _, delivery in ipairs(list) do
    local sender, recipient = 'principal:' .. delivery.sender, 'principal:' .. delivery.agent
    local paused = store.is_paused(sender) and sender or store.is_paused(recipient) and recipient
    if paused then
      call('RPUSH', 'parked:' .. paused, delivery.id)
    else
      push(copies, {id = delivery.id, chain = delivery.chain, replays = delivery.replays})
    end
  end
  local first = list[1]
  if copies[1] then
    push(out.parcels, {
      topic = first.topic, trace = first.trace, user = first.user, sent = first.sent, copies = copies,
      body = body or first.body or store.get('message:' .. first.message).body,
      deadline = traces.get(first.trace).deadline,
    })
  end
end

-- At the batch's end: how many of its deliveries each agent takes in one message. This is part of
-- the stored reply, so that a gateway which takes over makes the same messages under the same ids.
function deliveries.flush()
  for agent, size in pairs(offers) do call('SET', 'bundle:' .. agent, size, 'PX', OFFER_MILLISECONDS) end
  local seen, sizes = {}, {}
  for _, parcel in ipairs(out.parcels) do
    for _, copy in ipairs(parcel.copies) do
      local agent = copy.chain[#copy.chain]
      if seen[agent] and not sizes[agent] then
        sizes[agent] = tonumber(call('GET', 'bundle:' .. agent) or 1)
      end
      seen[agent] = true
    end
  end
  return next(sizes) and sizes  -- an empty table would be packed as an array
end

function timers.parked(gate)
  if store.is_paused(gate) then return end
  local ids = call('LPOP', 'parked:' .. gate, UNPARK_AT_ONCE) or {}
  for _, id in ipairs(ids) do
    local delivery = deliveries.get(id)
    if delivery and not delivery.aborted and not delivery.dead then dispatch({delivery}) end
  end
  if #ids == UNPARK_AT_ONCE then store.due('parked', gate, now) end
end

-- `message` has id, verb, by, topic and body. `asker` says who waits for each answer.
-- A message that has a record keeps the body there, once for all its deliveries.
function deliveries.open(place, message, recipients, asker, has_record)
  local trace, list, ids = traces.get(place.trace), {}, nil
  for _, agent in ipairs(recipients) do
    local id = 'del_' .. new_id()
    push(list, store.create('delivery:' .. id, {
      id = id, agent = agent, sender = message.by, topic = message.topic, message = message.id,
      trace = place.trace, user = place.user, chain = with(place.chain, agent), sent = now,
      path = (place.path or '') .. guard.edge(message.by, message.topic, agent),
      asker = asker and {kind = asker.kind, id = asker.id, slot = asker.slot or agent},
      body = not has_record and message.body or nil,
    }))
    sets.add('inbox:' .. agent, id)
    traces.add(trace, 'delivery:' .. id)
    traces.hold(trace)
    ids = ids or {}
    ids[agent] = id
  end
  out.event('message.sent', place, {
    span = message.id, parent = place.id, topic = message.topic, body = message.body,
    detail = {verb = message.verb, deliveries = ids},
  })
  traces.watch(trace)
  dispatch(list, message.body)
end

local function record_end(delivery, how, result, failure)
  sets.remove('inbox:' .. delivery.agent, delivery.id)
  out.event('delivery.' .. how, delivery, {
    span = delivery.id, parent = delivery.message, topic = delivery.topic, began = delivery.sent,
    result = result, detail = failure and {code = failure.code, message = failure.message},
  })
end

function deliveries.forget(delivery)
  store.drop('delivery:' .. delivery.id)
  store.drop('calls:' .. delivery.id)
  local trace = traces.get(delivery.trace)
  traces.remove(trace, 'delivery:' .. delivery.id)
  traces.let_go(trace)
end

-- These are how a trace ends on purpose, or a refusal that an asker hears: nothing to repair.
local NO_LETTER = {suppressed = true, cancelled = true, expired = true, lost = true, rejected = true}

local function fail(delivery, failure, crashed)
  local fresh = not failure.place
  failure.place = failure.place or delivery.agent .. ' on ' .. delivery.topic
  record_end(delivery, 'failed', nil, failure)
  messages.answer(delivery, nil, failure)
  local repairable = not delivery.asker or crashed or (fresh and failure.code == 'unknown')
  if NO_LETTER[failure.code] or not repairable then return deliveries.forget(delivery) end
  delivery.dead = true
  store.put('delivery:' .. delivery.id, delivery)
  letters.add(delivery, failure.code .. ': ' .. failure.message,
    {kind = 'delivery', agent = delivery.agent, topic = delivery.topic})
end

-- The record stays, so that the handler can be told why its next verb is refused.
function deliveries.abort(delivery, code)
  if delivery.aborted or delivery.dead then return false end
  local failure = {
    code = code, message = traces.why_stopped[code], place = delivery.agent .. ' on ' .. delivery.topic,
  }
  delivery.aborted, delivery.body = code, nil
  store.put('delivery:' .. delivery.id, delivery)
  store.drop('calls:' .. delivery.id)
  record_end(delivery, 'closed', nil, failure)
  messages.answer(delivery, nil, failure)
  traces.let_go(traces.get(delivery.trace))
  return true
end

function deliveries.abandon_inbox(agent)
  for _, id in ipairs(sets.members('inbox:' .. agent)) do
    fail(deliveries.get(id), {code = 'unavailable', message = 'The agent was removed.'}, true)
  end
end

function deliveries.reopen(delivery)
  delivery.dead, delivery.crashes, delivery.replays = nil, nil, (delivery.replays or 0) + 1
  store.put('delivery:' .. delivery.id, delivery)
  sets.add('inbox:' .. delivery.agent, delivery.id)
  dispatch({delivery})
end

local function held_by(r)
  local delivery = deliveries.get(r.delivery)
  local open = delivery and delivery.agent == r.by and not delivery.aborted and not delivery.dead
  return open and delivery or nil
end

local function relay(delivery, r)
  local route = setting(r.route)
  local recipients = route.recipients
  if not deliveries.has_room(recipients[1], route.inboxes[1]) then
    return {code = 'unavailable', message = messages.full(recipients)}
  end
  local cut = guard.deliver(traces.get(delivery.trace), delivery, r.by, r.topic, recipients, route.limits)
  if cut then return {code = 'suppressed', message = cut} end
  record_end(delivery, 'relayed')
  local message = {id = 'msg_' .. new_id(), verb = 'relay', by = r.by, topic = r.topic, body = r.body}
  deliveries.open(delivery, message, recipients, delivery.asker)
  deliveries.forget(delivery)
end

-- A second `done`, from a repeat or another run, finds the delivery closed and changes nothing.
-- A refused relay leaves it open if the handler waits to hear, and so can try something else.
function ops.done(r)
  if r.version < version then return 'stale' end
  offers[r.by] = r.bundle
  if r.topic and requests.was_refused(r) then return end
  local delivery, failure = held_by(r), r.refusal or r.error
  if delivery and r.topic then
    failure = failure or relay(delivery, r)
    if failure then requests.refuse(r, delivery, failure.code, failure.message) end
    if failure and r.address then return end
  elseif delivery and not failure then
    record_end(delivery, 'done', r.body)
    messages.answer(delivery, r.body)
    deliveries.forget(delivery)
  end
  if delivery and failure then fail(delivery, failure, r.crashed) end
  out.result(r, {value = tostring(delivery ~= nil)})
end

function ops.resume(r)
  local delivery = held_by(r)
  if delivery and r.crashes ~= 0 and delivery.resumed ~= r.request then
    delivery.crashes, delivery.resumed = (delivery.crashes or 0) + r.crashes, r.request
    store.put('delivery:' .. delivery.id, delivery)
    if delivery.crashes >= MAX_CRASHES then
      fail(delivery, {code = 'failed', message = string.format(
        'The agent died or stalled %d times while it held this message.', MAX_CRASHES)}, true)
      delivery = nil
    end
  end
  out.result(r, {value = tostring(delivery ~= nil)})
end

-- For the checks that the gateway makes before an admission.
function ops.context(o)
  local delivery = deliveries.get(o.delivery)
  return delivery and not delivery.aborted and not delivery.dead and {
    agent = delivery.agent, trace = delivery.trace, user = delivery.user, chain = delivery.chain,
  }
end
