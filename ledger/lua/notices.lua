-- What is particular to sends on a channel: digests, fallback, dead letters and alerts.

local DIGEST_LOOKAHEAD = 200
local RANKS = {approval = 0, operation = 1}

-- A send by the gateway itself, which needs no grant.
function notices.send(place, channel, message, fields)
  local trace = place.trace and traces.get(place.trace)
  local id = 'act_' .. string.sub(new_id(), 1, 24)
  if not trace then
    place = {trace = place.trace or new_id(), user = place.user or 'reach', chain = place.chain or {}}
    traces.begin(place, 'action:' .. id)
  end
  fields.kind, fields.target, fields.by, fields.stage = 'channel', channel, 'reach', 'ready'
  fields.args, fields.rank = cjson.encode(message), RANKS[message.priority]
  actions.wake(actions.new(id, place, fields))
  return id
end

-- `quiet`: whatever becomes of an alert raises no further one.
function notices.alert(place, text)
  out.event('alert', place, {parent = place.id, body = json.text(text)})
  if batch.settings.alerts then
    notices.send(place, batch.settings.alerts,
      {title = 'Agent-Reach alert', text = text, priority = 'operation'},
      {quiet = true, merge = 'alerts'})
  end
end

-- Takes what queues behind this send, for the same people, along with it.
function notices.gather(carrier, budget)
  budget = (budget or 0) - #carrier.args
  -- One that takes several requests, or is partly out, would not bring the others to everyone.
  if budget <= 0 or carrier.cost > 1 or carrier.progress or carrier.riders then return end
  for _, id in ipairs(gates.queued('channel:' .. carrier.target, DIGEST_LOOKAHEAD)) do
    local rider = actions.get(id)
    if rider.merge == carrier.merge and not (rider.doubt or rider.riders or rider.progress) then
      budget = budget - #rider.args
      if budget < 0 or not gates.is_limited(rider) then return end
      actions.release(rider)
      rider.carrier, carrier.riders = carrier.id, carrier.riders or {}
      push(carrier.riders, id)
      actions.change(rider, 'running')
    end
  end
end

local function riders_of(carrier)
  local riders = {}
  for _, id in ipairs(carrier.riders or {}) do
    local rider = actions.get(id)
    if rider and rider.carrier == carrier.id then push(riders, rider) end
  end
  return riders
end

local function disband(carrier)
  for _, rider in ipairs(riders_of(carrier)) do
    rider.carrier, rider.doubt = nil, carrier.doubt
    actions.change(rider, 'pending')
    actions.wake(rider)
  end
  carrier.riders = nil
end

-- Returns whether the send now waits in its channel's queue, where it keeps its rank and place.
function notices.on_wait(action, report)
  if report.throttled then gates.shut('channel:' .. action.target, now + report.wait, action) end
  -- A digest that may have landed is repeated as it was, since its key is the same.
  if not action.doubt and not action.progress then disband(action) end
  return report.throttled
end

local function fall_back(action)
  local other = actions.new('act_' .. string.sub(new_id(), 1, 24), action, {
    kind = 'channel', target = action.fallback, by = action.by, stage = 'ready', args = action.args,
    rank = action.rank, source = action.source, source_tool = action.source_tool,
    waiters = action.waiters,
  })
  action.waiters, action.fell_back_to = nil, other.id
  actions.wake(other)
  notices.alert(action, string.format('%s did not take a message, so it goes to %s. %s',
    action.target, other.target, action.message))
end

function notices.on_finish(action, ending)
  if ending.state == 'succeeded' or ending.state == 'unknown' or action.progress then
    for _, rider in ipairs(riders_of(action)) do
      rider.doubt = action.doubt
      actions.finish(rider, ending, {digest = action.id})
    end
  else
    disband(action)  -- the others need not share one message's refusal or cancellation
  end
  if ending.state == 'succeeded' and action.outcome then approvals.show(action, action.outcome) end
  if ending.state ~= 'failed' then return end
  if action.riders then  -- a digest that failed part way: each is now a whole letter of its own
    for _, rider in ipairs(riders_of(action)) do rider.carrier = nil end
    action.riders, action.progress = nil, nil
  end
  if action.fallback and not action.progress then return fall_back(action) end
  action.letter = true
  letters.add(action, action.message, {kind = 'notification', channel = action.target})
end

function timers.receipt(id)
  local first = actions.get(id)
  local action = first and first.fell_back_to and actions.get(first.fell_back_to) or first
  if action and action.state ~= 'succeeded' then
    notices.alert(action, string.format('No receipt from %s within %g s: the message is %s.',
      action.target, first.receipt_within, action.state))
  end
end
