-- A gate is a tool, channel, target or principal that actions must pass. It may be paused, or
-- limit their rate or how many run at once. Those that cannot pass wait in its queue.

local RANK = 1e13  -- a priority outweighs any number of places in the queue
local MOST_CALLED = 256

local stirred
each_batch(function() stirred = {} end)

local function get(name)
  return store.get('gate:' .. name) or {name = name, running = 0, waiting = 0, called = 0}
end

local function save(gate)
  if gate.waiting > 0 then stirred[gate.name] = true end
  store.put('gate:' .. gate.name, gate)
end

-- A little longer than asked, as requests do not all take equally long to reach the target.
local function window(rate)
  return rate.per * 1.01 + 0.01
end

local function log_key(gate, rate)
  return 'passed:' .. gate.name .. ' ' .. rate.per
end

-- How many requests may go now, and when that may change by itself.
local function room(gate, cost)
  if store.is_paused(gate.name) then return 0, math.huge end
  if (gate.shut_until or 0) > now then return 0, gate.shut_until end
  local free, later = math.huge, nil
  for _, rate in ipairs(gate.rates or {}) do
    local key = log_key(gate, rate)
    call('ZREMRANGEBYSCORE', key, '-inf', now - window(rate))
    local used = call('ZCARD', key)
    -- A send in more parts than the rate allows goes when the window is empty.
    local left = used == 0 and math.max(rate.count, cost) or rate.count - used
    if left < cost then
      local oldest = call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]
      later = math.max(later or 0, oldest + window(rate))
    end
    free = math.min(free, (rate.even or rate.jitter > 0) and math.min(left, cost) or left)
  end
  if gate.max then free = math.min(free, (gate.max - gate.running) * cost) end
  return free, later
end

local function take(gate, cost)
  for _, rate in ipairs(gate.rates or {}) do
    local key = log_key(gate, rate)
    for _ = 1, cost do call('ZADD', key, now, new_id()) end
    call('EXPIRE', key, math.ceil(window(rate)))
    local chance = tonumber(string.sub(new_id(), 1, 4), 16) / 65536
    local gap = (rate.even and cost * rate.per / rate.count or 0) + rate.jitter * chance
    if gap > 0 then gate.shut_until = math.max(gate.shut_until or 0, now + gap) end
  end
end

local function configured(limits)
  local gate = get(limits.name)
  gate.rates, gate.max = limits.rates, limits.max
  return gate
end

function gates.take_now(limits)
  local gate = configured(limits)
  if room(gate, 1) < 1 then return false end
  take(gate, 1)
  save(gate)
  return true
end

-- For the gateway's own reads: checks, polls and read-backs keep to a tool's rate too.
function ops.pass_now(o)
  for _, limits in ipairs(o.gates) do
    local free, later = room(configured(limits), 1)
    if free < 1 and later then return math.min(later - now, 1) end
  end
  for _, limits in ipairs(o.gates) do
    local gate = configured(limits)
    take(gate, 1)
    save(gate)
  end
end

local function enqueue(action, gate)
  action.order = action.order or (action.rank or 0) * RANK + call('INCR', 'queue-order')
  call('ZADD', 'queue:' .. gate.name, action.order, action.id)
  action.queue, gate.waiting = gate.name, gate.waiting + 1
  save(gate)
end

-- Gives up whatever the action has at any gate: a place in a queue, a turn, or slots.
function gates.leave(action)
  if action.queue then
    local gate = get(action.queue)
    gate.waiting = gate.waiting - call('ZREM', 'queue:' .. gate.name, action.id)
    save(gate)
  end
  if action.called_by then
    local gate = get(action.called_by)
    gate.called = gate.called - (action.called_for or 1)
    save(gate)
  end
  if action.slot then
    local gate = get(action.slot)
    gate.running = gate.running - 1
    save(gate)
  end
  action.queue, action.called_by, action.called_for, action.slot = nil, nil, nil, nil
end

-- Passes all the gates or none. `its_turn`: a queue has just called this action.
function gates.pass(action, all_limits, its_turn)
  local passing = {}
  for _, limits in ipairs(all_limits) do
    local gate, cost = configured(limits), action.cost or 1
    local free, later = room(gate, cost)
    if free - (its_turn and 0 or gate.called) < cost or (gate.waiting > 0 and not its_turn) then
      gate.limited = gate.limited or later ~= nil
      enqueue(action, gate)
      return false
    end
    if gate.rates or gate.max then push(passing, gate) end
  end
  for _, gate in ipairs(passing) do
    take(gate, action.cost or 1)
    if gate.max then gate.running, action.slot = gate.running + 1, gate.name end
    save(gate)
  end
  return true
end

-- Whether the action waits for time to pass, rather than for a moment's free slot.
function gates.is_limited(action)
  return action.queue ~= nil and get(action.queue).limited == true
end

function gates.queued(name, most)
  return get(name).waiting > 0 and call('ZRANGE', 'queue:' .. name, 0, most - 1) or {}
end

-- `action` was turned back by the target. If it never queued, it came before all that do.
function gates.shut(name, time, action)
  local gate = get(name)
  gate.shut_until = math.max(gate.shut_until or 0, time)
  action.order = action.order or (action.rank or 0) * RANK
  enqueue(action, gate)
end

local function call_next(gate)
  for _, id in ipairs(gates.queued(gate.name, MOST_CALLED)) do
    local action = actions.get(id)
    local cost = action.cost or 1
    local free, later = room(gate, cost)
    if free - gate.called < cost then return later end
    actions.wake(action)
    action.called_by, action.called_for, gate.called = gate.name, cost, gate.called + cost
  end
end

function gates.drain()
  local names = stirred
  stirred = {}
  for name in pairs(names) do
    local gate = get(name)
    local later = call_next(gate)
    if later and later < math.huge then store.due('gate', name, later) end
    if later and not gate.limited then
      gate.limited = true
      for _, id in ipairs(gates.queued(name, 1000)) do actions.tell_all(actions.get(id)) end
    end
    if gate.waiting == 0 then gate.limited = nil end
    store.put('gate:' .. name, gate)
  end
end

function timers.gate(name)
  stirred[name] = true
end

-- After a change of configuration, each queue's head goes to fetch the limits now in force.
function ops.reconsider(o)
  for _, name in ipairs(o.gates) do
    for _, id in ipairs(gates.queued(name, 1)) do
      local action = actions.get(id)
      actions.wake(action)
      action.called_by, action.called_for = name, 0
    end
  end
end

function ops.pause(o)
  if store.is_paused(o.gate) == o.on then return false end
  store.set_paused(o.gate, o.on)
  out.event(o.on and 'paused' or 'resumed', {}, {detail = {what = o.gate, by = o.by}})
  if not o.on then
    stirred[o.gate] = true
    losses.on_resume(o.gate)
    timers.parked(o.gate)
  end
  return true
end
