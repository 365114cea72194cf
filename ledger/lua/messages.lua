-- publish, ask and broadcast: who gets a copy, and what the sender hears.

local MAX_REPLY_BYTES = 6000000  -- of one broadcast, whose replies travel as one result

local function save(message)
  return store.put('message:' .. message.id, message)
end

local function tell(message, waiter)
  local failure = message.failure or {}
  out.result(waiter, {
    trace = message.trace, value = message.value,
    code = failure.code, message = failure.message, place = failure.place, action = failure.action,
  })
end

local function conclude(message, value, failure)
  message.value, message.failure, message.concluded = value, failure, true
  for _, waiter in ipairs(message.waiters or {}) do tell(message, waiter) end
  message.waiters = nil
  save(message)
end

local function failure_json(failure)
  return cjson.encode({
    code = failure.code, message = failure.message, place = failure.place, action_id = failure.action,
  })
end

local function end_broadcast(message, failure)
  local replies, errors, missing, names = {}, {}, {}, {replied = {}, failed = {}, missing = {}}
  for _, agent in ipairs(message.asked) do
    local reply = message.heard[agent] and call('HGET', 'replies:' .. message.id, agent)
    if not reply then
      push(missing, json.text(push(names.missing, agent)))
    elseif message.heard[agent] == 'replied' then
      replies[push(names.replied, agent)] = reply
    else
      errors[push(names.failed, agent)] = reply
    end
  end
  call('DEL', 'replies:' .. message.id)
  store.undue('broadcast', message.id)
  out.event('broadcast.ended', message,
    {span = message.id, topic = message.topic, began = message.began, detail = names})
  conclude(message, json.object({
    replies = json.object(replies), errors = json.object(errors), missing = json.array(missing),
    complete = tostring(message.replied >= (message.quorum or #message.asked)),
  }), failure)
  traces.let_go(traces.get(message.trace))
end

local function hear(message, agent, value, failure)
  if message.heard[agent] then return end
  if value and message.bytes + #value > MAX_REPLY_BYTES then
    failure = {code = 'too_large', message = 'The replies together pass 6 MB. Answer with files.'}
  end
  local reply = failure and failure_json(failure) or value
  call('HSET', 'replies:' .. message.id, agent, reply)
  message.heard[agent], message.bytes = failure and 'failed' or 'replied', message.bytes + #reply
  message.replied, message.silent = message.replied + (failure and 0 or 1), message.silent - 1
  save(message)
  if message.silent == 0 or message.replied == message.quorum then end_broadcast(message) end
end

function timers.broadcast(id)
  end_broadcast(store.get('message:' .. id))
end

-- Passes a delivery's answer or failure to whoever asked, if they still listen.
function messages.answer(delivery, value, failure)
  local asker = delivery.asker
  if not asker then return end
  if asker.kind == 'round' then return contests.rule(asker.id, asker.slot, value) end
  local message = store.get('message:' .. asker.id)
  if not message or message.concluded then return end
  if asker.kind == 'ask' then
    conclude(message, value, failure)
  elseif delivery.aborted then
    end_broadcast(message, failure)
  else
    hear(message, asker.slot, value, failure)
  end
end

function messages.full(agents)
  return 'The inbox of ' .. table.concat(agents, ', ') .. ' is full. Try again later.'
end

local function split_by_room(r, wanted)
  local route, free, full = setting(r.route), {}, {}
  for index, agent in ipairs(route.recipients) do
    if not wanted or position(wanted, agent) then
      push(deliveries.has_room(agent, route.inboxes[index]) and free or full, agent)
    end
  end
  return free, full
end

-- A full inbox does not hold back the other copies. The same publish again makes up for it.
local function conclude_publish(message, full)
  message.owed_to = full[1] and full
  conclude(message, 'null', full[1] and {code = 'unavailable', message = messages.full(full)
    .. ' The other subscribers have it; a repeat under the same key skips them.'})
end

function messages.join(message, r, place)
  if message.owed_to and place and not r.refusal then
    local trace = traces.get(message.trace)
    local free, full = split_by_room(r, message.owed_to)
    if free[1] and trace and not trace.stopped and not trace.cut then
      deliveries.open({trace = message.trace, user = message.user, chain = message.chain,
        id = message.parent, path = message.path}, message, free, nil, true)
      conclude_publish(message, full)
    end
  end
  if message.concluded then return tell(message, r) end
  requests.wait(save(message), r)
end

function messages.create(r, place, trace)
  local route, free, full = setting(r.route), split_by_room(r)
  if full[1] and not free[1] then return 'unavailable', messages.full(full) end
  local duplicate = guard.duplicate(r, place)
  local cut = not duplicate and guard.deliver(trace, place, r.by, r.topic, route.recipients, route.limits)
  -- What reaches nobody is no delivery, but must not be free either.
  if not cut and (duplicate or not free[1]) then cut = guard.spend_call(trace, place) end
  if cut then return 'suppressed', cut end

  local message = store.create('message:' .. r.id, {
    id = r.id, verb = r.verb, by = r.by, topic = r.topic, body = r.body, request = r.request,
    digest = r.digest, trace = place.trace, user = place.user, chain = place.chain,
  })
  traces.add(trace, 'message:' .. r.id)
  requests.wait(message, r)
  if duplicate then
    out.event('message.duplicate', place, {parent = place.id, topic = r.topic, body = r.body})
    return conclude(message, 'null')
  end
  deliveries.open(place, message, free, r.verb ~= 'publish' and {kind = r.verb, id = r.id} or nil, true)
  if r.verb == 'publish' then
    if full[1] then message.parent, message.path = place.id, place.path end
    conclude_publish(message, full)
  elseif r.verb == 'broadcast' then
    message.asked, message.quorum, message.began = route.recipients, r.quorum, now
    message.heard, message.bytes, message.replied, message.silent = {}, 0, 0, #route.recipients
    traces.hold(trace)
    store.due('broadcast', message.id, now + r.timeout)
    for _, agent in ipairs(full) do
      hear(message, agent, nil, {code = 'unavailable', message = messages.full({agent})})
    end
  end
end

function ops.send(r)
  return requests.admit(r, 'message:' .. r.id, messages)
end

-- A job's outcome is a reply, so it always passes; but it counts, and may cut what follows.
function messages.send_outcome(action)
  local to, trace, recipients = action.outcome_to, traces.get(action.trace), {}
  if trace.stopped then return end
  for _, agent in ipairs(to.recipients) do
    if deliveries.is_declared(agent) then push(recipients, agent) end
  end
  guard.deliver(trace, action, action.by, to.topic, recipients, to.limits)
  deliveries.open(action, {
    id = 'msg_' .. new_id(), verb = 'publish', by = action.by, topic = to.topic,
    body = json.object({
      id = json.text(action.id), tool = json.text(action.target), state = json.text(action.state),
      result = action.result or 'null',
      error = action.code and failure_json({code = action.code, message = action.message}) or 'null',
    }),
  }, recipients)
end

-- In a trace of its own, so that the judge borrows no proposer's rights.
function messages.ask_judge(round, body)
  if not deliveries.is_declared(round.judge) then return end
  local place = {trace = new_id(), user = round.judge, chain = {}}
  local message = {
    id = 'msg_' .. new_id(), verb = 'ask', by = 'reach', topic = 'contest.' .. round.contest, body = body,
  }
  traces.begin(place, 'message:' .. message.id, round.decide_within)
  deliveries.open(place, save(message), {round.judge}, {kind = 'round', id = round.id}, true)
end
